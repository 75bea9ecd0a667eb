"""`mur trace`, and what it prints: text for people, JSON for programs, and a web page."""

from murmur_cli.trace.commands import app

__all__ = ["app"]
