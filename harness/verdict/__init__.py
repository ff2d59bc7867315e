"""Turning the runs of a cell into its verdict. Only comparing outputs reads the disk."""
