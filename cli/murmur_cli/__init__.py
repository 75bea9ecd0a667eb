"""The `mur` command: parse, call `murmur`, print. Each command imports what it needs when it runs."""
