"""`mur init`, and how it recognises a project."""

from murmur_cli.init.commands import init

__all__ = ["init"]
