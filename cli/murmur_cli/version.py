"""`mur --version`."""

from typing import Annotated

import typer

from murmur_cli.terminal import print_out


def _show(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # slow to load

        print_out(f"mur {version('murmur-orchestrator')}")
        raise typer.Exit


VersionOption = Annotated[bool, typer.Option("--version", callback=_show, is_eager=True, help="Show the version.")]
