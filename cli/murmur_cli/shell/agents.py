"""`mur claude` and `mur codex`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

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
    UserOption,
)
from murmur_cli.usage import PlainCommand

_Env = Annotated[
    list[str] | None,
    typer.Option(
        "--env",
        metavar="NAME[=VALUE]",
        help="Set an environment variable, or pass on yours of that name. Repeatable.",
        rich_help_panel=SANDBOX,
    ),
]
_Publish = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[HOST_PORT:]PORT",
        help="Make a port of the sandbox reachable on 127.0.0.1, as does -p before a port. Repeatable.",
        rich_help_panel=SANDBOX,
    ),
]
_HELP = """Run {title} in a sandbox, on this folder.

Your API key stays outside the sandbox, and every turn is in the trace. Arguments that are not listed here go to
{title}, as do all after `--`.
"""


class _AgentCommand(PlainCommand):
    """A command that shares `-p` with its agent, which takes it for a prompt or a profile. It is ours before a port."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with_value = {name for each in self.params if not getattr(each, "is_flag", False) for name in each.opts}
        words, index = list(args), 0
        while index + 1 < len(words) and words[index].startswith("-") and words[index] != "--":
            if words[index] == "-p" and re.fullmatch(r"([0-9.]+:)*[0-9]+", words[index + 1]):
                words[index] = "--publish"
            index += 2 if words[index] in with_value else 1
        return super().parse_args(ctx, words)


def _command(name: Literal["claude", "codex"]) -> Callable[..., None]:
    def run_agent(
        arguments: Annotated[
            list[str] | None, typer.Argument(metavar="[ARGUMENTS...]", help=f"Passed on to {name}.")
        ] = None,
        manifest: OptionalManifestOption = None,
        workdir: Annotated[Path, typer.Option(metavar="DIR", help="The folder to work in.")] = Path(),
        copy: CopyOption = False,
        allow: AllowOption = None,
        ask: AskOption = False,
        env: _Env = None,
        image: ImageOption = None,
        user: UserOption = None,
        engine: EngineOption = None,
        capture: CaptureOption = None,
        publish: _Publish = None,
    ) -> None:
        from murmur.manifest.agent import AgentSection
        from murmur_cli.shell.flags import SandboxFlags
        from murmur_cli.shell.passthrough import is_interactive, run_program

        agent = AgentSection.model_construct(preset=name)
        flags = SandboxFlags(
            manifest, workdir, allow or [], env or [], image, engine, capture, agent, publish or [], ask, copy, user
        )
        raise typer.Exit(run_program(arguments or [], flags, with_terminal=is_interactive()))

    return run_agent


def register(mur: typer.Typer) -> None:
    settings = {"allow_interspersed_args": False, "ignore_unknown_options": True}
    command = partial(mur.command, cls=_AgentCommand, context_settings=settings)
    command("claude", help=_HELP.format(title="Claude Code"))(_command("claude"))
    command("codex", help=_HELP.format(title="Codex"))(_command("codex"))
