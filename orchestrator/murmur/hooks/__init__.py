"""Hooks: what they are told, what they may answer, the order they run in, and the built-in ones."""
