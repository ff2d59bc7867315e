"""CUDA and cuDNN: which versions go together, and which cards can run them."""
