"""`mur observe`."""

import typer


def register(mur: typer.Typer, trace: typer.Typer) -> None:
    """Adds the commands that are about spans."""
