"""The runtime for Docker and Podman. No other package imports the `docker` library."""
