"""What a sandbox is shown of the host's disk, and what it must not change."""
