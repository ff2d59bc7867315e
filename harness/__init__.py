"""Run one bug report across framework, Python and CUDA versions, in containers."""
