"""`mur exec`, `shell`, `claude` and `codex`."""

from murmur_cli.shell.commands import register

__all__ = ["register"]
