"""`mur demo`."""

from murmur_cli.demo.commands import demo

__all__ = ["demo"]
