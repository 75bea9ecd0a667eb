"""`mur ps`, `send` and `stop`."""

import typer


def register(mur: typer.Typer) -> None:
    """Adds the commands."""
