"""Diagnosing a host, and the CUDA of an image, with or without a GPU."""
