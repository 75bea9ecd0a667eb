"""`mur claude` and `mur codex`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from murmur_cli.options import AllowOption, CaptureOption, EngineOption, ImageOption, OptionalManifestOption

_Env = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="NAME[=VALUE]", help="Set a variable, or pass on your own. Repeatable."),
]
_HELP = """Run {title} in a sandbox, on this folder.

Your API key stays outside, and every turn is in the trace. Other arguments go to {title}, as do all after `--`.
"""


def _command(name: Literal["claude", "codex"]) -> Callable[..., None]:
    def run_agent(
        arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGUMENTS...]", help=f"For {name}.")] = None,
        manifest: OptionalManifestOption = None,
        workdir: Annotated[Path, typer.Option(metavar="DIR", help="The folder to work in.")] = Path(),
        allow: AllowOption = None,
        env: _Env = None,
        image: ImageOption = None,
        engine: EngineOption = None,
        capture: CaptureOption = None,
    ) -> None:
        from murmur.manifest.agent import AgentSection
        from murmur_cli.shell.flags import SandboxFlags
        from murmur_cli.shell.passthrough import is_interactive, run_program

        agent = AgentSection.model_construct(preset=name)
        flags = SandboxFlags(manifest, workdir, allow or [], env or [], image, engine, capture, agent)
        raise typer.Exit(run_program(arguments or [], flags, with_terminal=is_interactive()))

    return run_agent


def register(mur: typer.Typer) -> None:
    settings = {"allow_interspersed_args": False, "ignore_unknown_options": True}
    mur.command("claude", help=_HELP.format(title="Claude Code"), context_settings=settings)(_command("claude"))
    mur.command("codex", help=_HELP.format(title="Codex"), context_settings=settings)(_command("codex"))
