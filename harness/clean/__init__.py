"""Freeing the disk of what the harness made, and of nothing else."""
