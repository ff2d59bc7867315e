"""From a lock to a Dockerfile to an image."""
