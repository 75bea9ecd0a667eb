"""The workspace: the host folders that a sandbox mounts, the paths that it must not change, and its saved work."""
