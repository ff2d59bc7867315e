"""The runtime that needs no daemon and no root: the package store, and bubblewrap."""
