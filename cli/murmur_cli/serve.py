"""`mur serve`."""

import typer


def register(mur: typer.Typer) -> None:
    """Adds the command."""
