"""A session's hooks, each in a sandbox of its own."""
