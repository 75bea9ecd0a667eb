"""The Docker engine, which also drives Podman."""
