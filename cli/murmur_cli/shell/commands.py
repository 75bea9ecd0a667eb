"""`mur exec` and `mur shell`."""

from typing import Annotated

import typer

from murmur_cli.options import OptionalManifestOption, WorkdirOption

_Allow = Annotated[
    list[str] | None, typer.Option(metavar="HOST", help="Add an entry to the network policy. Repeatable.")
]

_BEST_SHELL = ["sh", "-c", 'exec "$(command -v bash || echo sh)"']


def execute(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    manifest: OptionalManifestOption = None,
    workdir: WorkdirOption = None,
    allow: _Allow = None,
) -> None:
    """Run a program in the sandbox, with its policy and a trace.

    No model is called. Input, output, signals and the exit code pass through. To give it this folder, pass --workdir .
    """
    from murmur_cli.shell.passthrough import run_program

    raise typer.Exit(run_program(command, manifest, workdir, allow or [], with_terminal=False))


def shell(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="In place of bash.")] = None,
    manifest: OptionalManifestOption = None,
    workdir: WorkdirOption = None,
    allow: _Allow = None,
) -> None:
    """Open a terminal in the sandbox, with its policy and a trace."""
    from murmur_cli.shell.passthrough import run_program

    raise typer.Exit(run_program(command or _BEST_SHELL, manifest, workdir, allow or [], with_terminal=True))


def register(mur: typer.Typer) -> None:
    rest_is_the_programs = {"allow_interspersed_args": False}
    mur.command("exec", context_settings=rest_is_the_programs)(execute)
    mur.command(context_settings=rest_is_the_programs)(shell)
