"""CUDA and cuDNN: which versions go together, and which GPUs can run them."""
