"""`mur install`, `list`, `build` and `publish`."""

import typer


def register(mur: typer.Typer) -> None:
    """Adds the commands."""
