"""One scenario in one container, to an observation."""
