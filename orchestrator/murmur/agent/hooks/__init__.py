"""Hooks: what they are told, what they may answer, the order they run in, their sandboxes, and the built-in ones."""
