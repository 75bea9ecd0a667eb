"""`mur rig`."""

from murmur_cli.rig.commands import register

__all__ = ["register"]
