"""`mur doctor`, `mur prune` and `mur schema`."""

from typing import Annotated, Literal

import typer

from murmur_cli.options import NoEnvFileOption, OptionalManifestOption
from murmur_cli.terminal import say


def doctor(manifest: OptionalManifestOption = None, no_env_file: NoEnvFileOption = False) -> None:
    """Check that a capsule can run here, and say what to fix.

    It checks the manifest, keys, engine, image and ports. It changes nothing, gets no image and calls no model.
    The exit code is 1 if a check fails.
    """
    from murmur_cli.signals import Stopper
    from murmur_cli.upkeep.doctor import check_up

    raise typer.Exit(Stopper().run(check_up(manifest, env_file=not no_env_file)))


def prune(dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False) -> None:
    """Remove what your sessions have left unused.

    Traces, conversations, installed artifacts and all that a running session uses are kept.
    """
    from murmur_cli.upkeep.prune import clear_up

    raise typer.Exit(clear_up(dry_run=dry_run))


def schema(file: Annotated[Literal["manifest", "rig"], typer.Argument(help="Which file it describes.")]) -> None:
    """Print the JSON Schema of murmur.yaml or rig.yaml."""
    import json

    from murmur.schemas import json_schema

    say(json.dumps(json_schema(file), indent=2))


def register(mur: typer.Typer) -> None:
    for command in (doctor, prune, schema):
        mur.command()(command)
