"""`mur serve`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from murmur.text import compact_json
from murmur_cli.terminal import print_out


def register(mur: typer.Typer) -> None:
    mur.command()(serve)


def serve(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Manifests, or their folders.")],
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs --tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")] = 8080,
    engine: Annotated[
        Literal["docker", "bubblewrap", "kubernetes"] | None, typer.Option(help="Override sandbox.engine.")
    ] = None,
    sessions: Annotated[Path, typer.Option(metavar="DIR", help="Where session folders go.")] = Path("workdir"),
    tokens: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A file of `caller: token` lines, or a folder with a file for each caller."),
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="How callers reach this server, for the agent cards.")
    ] = None,
    max_sessions: Annotated[int, typer.Option(metavar="N", min=1, help="The most sandboxes at once.")] = 32,
    warm: Annotated[int, typer.Option(metavar="N", min=0, help="Sandboxes to start ahead, for each capsule.")] = 1,
    idle_seconds: Annotated[
        int, typer.Option(metavar="N", min=1, help="End a session that has had no task for this long.")
    ] = 300,
    drain_seconds: Annotated[
        int, typer.Option(metavar="N", min=0, help="After SIGTERM, how long tasks have to end.")
    ] = 25,
    audit_stdout: Annotated[bool, typer.Option("--audit-stdout", help="Print every trace event on stdout.")] = False,
) -> None:
    """Serve capsules over A2A, with a sandbox for each context."""
    import asyncio

    from murmur.serve.logs import start_logging
    from murmur.serve.service import serving
    from murmur.serve.settings import Settings
    from murmur.trace.events import Event
    from murmur_cli.signals import Stopper

    origin = _origin(public_url) if public_url else None
    settings = Settings(bind, port, engine, sessions, tokens, origin, max_sessions, warm, idle_seconds, drain_seconds)
    stopper = Stopper()

    def audit(event: Event) -> None:
        print_out(compact_json(event.to_json()).decode())

    async def until_stopped() -> int:
        stopping = asyncio.Event()
        async with serving(paths, settings, [audit] if audit_stdout else []):
            stopper.on_stop = stopping.set
            await stopping.wait()
        return 0

    start_logging()
    raise typer.Exit(stopper.run(until_stopped()))


def _origin(url: str) -> str:
    from murmur.a2a.peers import full_url

    try:
        if "?" in url or "#" in url:
            raise ValueError("has a query or a fragment")
        return full_url(url).rstrip("/")
    except ValueError as error:
        raise typer.BadParameter(f"it {error}", param_hint="--public-url") from None
