"""`mur serve` and `mur database`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from murmur.text import compact_json
from murmur_cli.terminal import print_out
from murmur_cli.wording import counted


def register(mur: typer.Typer) -> None:
    mur.command()(serve)
    database = typer.Typer(no_args_is_help=True, help="Manage the database that several `mur serve` share.")
    database.command("import")(import_home)
    mur.add_typer(database, name="database")


def serve(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Manifests, or their folders.")],
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. Any but loopback needs --tokens.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 takes any that is free.")
    ] = 8080,
    engine: Annotated[
        Literal["docker", "bubblewrap", "kubernetes"] | None,
        typer.Option(help="What starts the sandboxes. Overrides sandbox.engine."),
    ] = None,
    sessions: Annotated[Path, typer.Option(metavar="DIR", help="Where session folders go.")] = Path("workdir"),
    tokens: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A file of `caller: token` lines, or a folder with a file for each caller."),
    ] = None,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="How callers reach this server. Its agents give this as their address."),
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
    sandboxes: Annotated[
        bool, typer.Option("--sandboxes", help="Also serve the Python API, with each manifest as a template.")
    ] = False,
    image: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An image that callers of --sandboxes may pick. Repeatable."),
    ] = None,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="MURMUR_DATABASE", help="A PostgreSQL database, to share with replicas."),
    ] = None,
    lease_seconds: Annotated[
        int, typer.Option(metavar="N", min=1, help="A replica that is silent for this long is taken for dead.")
    ] = 15,
    replica_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where the other replicas reach this one.")
    ] = None,
    bucket: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="MURMUR_BUCKET", help="Send the records of sessions to s3://BUCKET/PREFIX."),
    ] = None,
    remove_sent: Annotated[
        bool, typer.Option("--remove-sent", help="Remove a session's folder once its record is in the bucket.")
    ] = False,
) -> None:
    """Offer agents, and sandboxes for Python programs, over HTTP.

    Each manifest becomes a capsule that takes tasks over A2A, with a sandbox for each context.
    """
    import asyncio

    from murmur.serve.logs import start_logging
    from murmur.serve.service import serving
    from murmur.serve.settings import Settings
    from murmur.trace.events import Event
    from murmur_cli.signals import Stopper

    for flag, is_given, needed, has_it in (
        ("--image", image, "--sandboxes", sandboxes),
        ("--replica-address", replica_address, "--database", database),
        ("--remove-sent", remove_sent, "--bucket", bucket),
    ):
        if is_given and not has_it:
            raise typer.BadParameter(f"it needs {needed}", param_hint=flag)
    settings = Settings(
        bind=bind,
        port=port,
        engine=engine,
        sessions=sessions,
        tokens=tokens,
        public_url=_origin(public_url) if public_url else None,
        max_sessions=max_sessions,
        warm=warm,
        idle_seconds=idle_seconds,
        drain_seconds=drain_seconds,
        sandboxes=sandboxes,
        images=tuple(image or ()),
        database=database or None,
        lease_seconds=lease_seconds,
        replica_address=_authority(replica_address) if replica_address else None,
        bucket=bucket or None,
        remove_sent=remove_sent,
    )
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


def import_home(
    database: Annotated[str, typer.Option(metavar="URL", envvar="MURMUR_DATABASE", help="The PostgreSQL database.")],
    home: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FOLDER]", exists=True, file_okay=False, help="The server's ~/.murmur. By default, yours."
        ),
    ] = None,
) -> None:
    """Copy a lone server's tasks and conversations into PostgreSQL. Stop that server first."""
    from murmur.locations import murmur_home
    from murmur.serve.state import importing
    from murmur.serve.state.database import open_database
    from murmur_cli.signals import Stopper

    async def copy() -> int:
        async with open_database(database) as opened:
            imported = await importing.import_home(opened, home or murmur_home())
        print_out(f"imported {counted(imported.tasks, 'task')} and {counted(imported.conversations, 'conversation')}")
        return 0

    if not database:
        raise typer.BadParameter("it is empty", param_hint="--database")
    raise typer.Exit(Stopper().run(copy()))


def _authority(text: str) -> str:
    from murmur.network.hosts import join_authority, split_authority

    try:
        host, port = split_authority(text)
        if not host or not port:
            raise ValueError
    except ValueError:
        raise typer.BadParameter("write it as HOST:PORT", param_hint="--replica-address") from None
    return join_authority(host, port)


def _origin(url: str) -> str:
    from murmur.a2a.peers import full_url

    try:
        if "?" in url or "#" in url:
            raise ValueError("has a query or a fragment")
        return full_url(url).rstrip("/")
    except ValueError as error:
        raise typer.BadParameter(f"it {error}", param_hint="--public-url") from None
