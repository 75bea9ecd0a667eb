"""`mur exec` and `mur shell`."""

from typing import Annotated

import typer

from murmur_cli.options import (
    SANDBOX,
    AllowOption,
    AskOption,
    CaptureOption,
    CopyOption,
    EngineOption,
    ImageOption,
    OptionalManifestOption,
    PublishOption,
    UserOption,
    WorkdirOption,
)
from murmur_cli.shell import agents

_Env = Annotated[
    list[str] | None,
    typer.Option(
        "--env",
        "-e",
        metavar="NAME[=VALUE]",
        help="Set an environment variable, or pass on yours of that name. Repeatable.",
        rich_help_panel=SANDBOX,
    ),
]

_BEST_SHELL = ["sh", "-c", 'exec "$(command -v bash || echo sh)"']


def execute(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    manifest: OptionalManifestOption = None,
    workdir: WorkdirOption = None,
    copy: CopyOption = False,
    allow: AllowOption = None,
    ask: AskOption = False,
    env: _Env = None,
    tty: Annotated[bool, typer.Option("--tty", "-t", help="Give the program a terminal.")] = False,
    image: ImageOption = None,
    user: UserOption = None,
    engine: EngineOption = None,
    capture: CaptureOption = None,
    publish: PublishOption = None,
    gateway: Annotated[
        bool, typer.Option("--gateway", help="Let the program call your model, while the key stays outside.")
    ] = False,
) -> None:
    """Run any program in a sandbox.

    Input, output, signals and the exit code pass through. The program reaches only what you allow, and begins in an
    empty folder. To give it this one, pass --workdir .
    """
    from murmur.manifest.agent import AgentSection
    from murmur_cli.shell.flags import SandboxFlags
    from murmur_cli.shell.passthrough import run_program

    agent = AgentSection.model_construct(command=command) if gateway else None
    flags = SandboxFlags(
        manifest, workdir, allow or [], env or [], image, engine, capture, agent, publish or [], ask, copy, user
    )
    raise typer.Exit(run_program(command, flags, with_terminal=tty))


def shell(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="A program to run in place of bash.")
    ] = None,
    manifest: OptionalManifestOption = None,
    workdir: WorkdirOption = None,
    copy: CopyOption = False,
    allow: AllowOption = None,
    ask: AskOption = False,
    env: _Env = None,
    image: ImageOption = None,
    user: UserOption = None,
    engine: EngineOption = None,
    capture: CaptureOption = None,
    publish: PublishOption = None,
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Open it in this running session: @N, an id or its end, or a capsule's name."),
    ] = None,
) -> None:
    """Open a terminal in a sandbox.

    It reaches only what you allow, and begins in an empty folder. To give it this one, pass --workdir .
    """
    from murmur_cli.shell.flags import SandboxFlags
    from murmur_cli.shell.passthrough import is_interactive, run_program

    flags = SandboxFlags(
        manifest, workdir, allow or [], env or [], image, engine, capture, None, publish or [], ask, copy, user
    )
    if session is not None:
        from murmur_cli.shell.second_terminal import run_in_session

        if manifest or workdir or allow or image is not None or engine or capture or publish or ask or copy or user:
            raise typer.BadParameter(
                "its sandbox is running already, so only --env goes with it", param_hint="--session"
            )
        raise typer.Exit(run_in_session(session, command or _BEST_SHELL, flags.variables()))
    raise typer.Exit(run_program(command or _BEST_SHELL, flags, with_terminal=is_interactive()))


def register(mur: typer.Typer) -> None:
    agents.register(mur)
    rest_is_the_programs = {"allow_interspersed_args": False}
    mur.command("exec", context_settings=rest_is_the_programs)(execute)
    mur.command(context_settings=rest_is_the_programs)(shell)
