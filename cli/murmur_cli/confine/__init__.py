"""`mur exec` and `mur shell`."""

from murmur_cli.confine.commands import register

__all__ = ["register"]
