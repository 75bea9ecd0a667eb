"""`mur exec` and `mur shell`."""

from murmur_cli.shell.commands import register

__all__ = ["register"]
