"""`mur demo`."""

import typer


def demo() -> None:
    """Watch a scripted agent meet the limits of its sandbox. It needs no key and, on Linux, no download."""
    from murmur_cli.demo.scenario import run_demo

    raise typer.Exit(run_demo())
