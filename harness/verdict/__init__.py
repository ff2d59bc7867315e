"""Turning the runs of a cell into its verdict. Nothing here touches the disk or a container."""
