"""Drivers turn a conversation into a model's next reply. They run on the host, and they hold the key."""
