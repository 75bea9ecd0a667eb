"""`mur doctor`, `mur prune` and `mur schema`."""

from murmur_cli.upkeep.commands import register

__all__ = ["register"]
