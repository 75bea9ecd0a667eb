"""`mur rig`."""

from pathlib import Path
from typing import Annotated

import typer

from murmur_cli.terminal import show_notice

app = typer.Typer(help="Run and test several agents that call each other.", no_args_is_help=True)

RigArgument = Annotated[Path, typer.Argument(metavar="[RIG]", help="The rig's file, or its folder.")]


def register(mur: typer.Typer) -> None:
    mur.add_typer(app, name="rig")


@app.command()
def up(rig: RigArgument = Path("rig.yaml")) -> None:
    """Start every member, and show what they do until Ctrl-C."""
    from murmur.rig.plan import load_rig
    from murmur_cli.rig.up import serve_rig
    from murmur_cli.signals import Stopper

    raise typer.Exit(Stopper().run(serve_rig(load_rig(rig, show_notice))))


@app.command("test")
def check(
    rig: RigArgument = Path("rig.yaml"),
    only: Annotated[
        str, typer.Option("--case", "-k", metavar="TEXT", help="Run only the cases with this in their names.")
    ] = "",
    record: Annotated[bool, typer.Option("--record", help="Call the models, and store their replies.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Call the models, and leave the recordings alone.")] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For junit.xml and topology.html. Default: the rig's workdir/.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show what the members do.")] = False,
) -> None:
    """Run the rig's cases. The exit code is 1 if any fails."""
    from murmur.rig.plan import load_rig
    from murmur_cli.rig.test import run_cases
    from murmur_cli.signals import Stopper

    if record and live:
        raise typer.BadParameter("it does not go with --record", param_hint="--live")
    plan = load_rig(rig, show_notice)
    work = run_cases(plan, only, "record" if record else "live" if live else "replay", output, verbose=verbose)
    raise typer.Exit(Stopper().run(work))
