"""What a sandbox is shown of the host's disk, what it must not change, and what is kept of its work."""
