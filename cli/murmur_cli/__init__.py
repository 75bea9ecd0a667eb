"""The `mur` command: parse, call `murmur`, print.

A command, or a family of them, is a module here, or a package whose `commands.py` has its arguments. `mur --help` loads
all of those, so each imports what it needs only when it runs.
"""
