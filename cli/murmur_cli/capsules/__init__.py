"""`mur ps`, `send` and `stop`."""

from murmur_cli.capsules.commands import register

__all__ = ["register"]
