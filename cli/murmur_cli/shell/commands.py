"""`mur exec` and `mur shell`."""

from typing import Annotated

import typer

from murmur_cli.options import EngineOption, OptionalManifestOption, WorkdirOption

_Allow = Annotated[
    list[str] | None, typer.Option(metavar="HOST", help="Add an entry to the network policy. Repeatable.")
]

_Env = Annotated[
    list[str] | None,
    typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="Set a variable, or pass on your own. Repeatable."),
]
_Image = Annotated[str | None, typer.Option(metavar="NAME", help="Override sandbox.image.")]

_BEST_SHELL = ["sh", "-c", 'exec "$(command -v bash || echo sh)"']


def execute(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    manifest: OptionalManifestOption = None,
    workdir: WorkdirOption = None,
    allow: _Allow = None,
    env: _Env = None,
    tty: Annotated[bool, typer.Option("--tty", "-t", help="Give the program a terminal.")] = False,
    image: _Image = None,
    engine: EngineOption = None,
) -> None:
    """Run a program in the sandbox, with its policy and a trace.

    No model is called. Input, output, signals and the exit code pass through. To give it this folder, pass --workdir .
    """
    from murmur_cli.shell.flags import SandboxFlags
    from murmur_cli.shell.passthrough import run_program

    flags = SandboxFlags(manifest, workdir, allow or [], env or [], image, engine)
    raise typer.Exit(run_program(command, flags, with_terminal=tty))


def shell(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="In place of bash.")] = None,
    manifest: OptionalManifestOption = None,
    workdir: WorkdirOption = None,
    allow: _Allow = None,
    env: _Env = None,
    image: _Image = None,
    engine: EngineOption = None,
) -> None:
    """Open a terminal in the sandbox, with its policy and a trace."""
    from murmur_cli.shell.flags import SandboxFlags
    from murmur_cli.shell.passthrough import is_interactive, run_program

    flags = SandboxFlags(manifest, workdir, allow or [], env or [], image, engine)
    raise typer.Exit(run_program(command or _BEST_SHELL, flags, with_terminal=is_interactive()))


def register(mur: typer.Typer) -> None:
    rest_is_the_programs = {"allow_interspersed_args": False}
    mur.command("exec", context_settings=rest_is_the_programs)(execute)
    mur.command(context_settings=rest_is_the_programs)(shell)
