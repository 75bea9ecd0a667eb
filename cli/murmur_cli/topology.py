"""`mur topology`."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from murmur.errors import MurError, io_error
from murmur_cli.browser import open_in_browser
from murmur_cli.terminal import one_line, print_out, show_notice


def topology(
    otel_endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Tempo's query API. Default: MURMUR_OTEL_ENDPOINT, or that of mur observe."),
    ] = None,
    window: Annotated[str, typer.Option(metavar="AGE", help="How far back to look, such as 5m, 2h or 30d.")] = "1h",
    output: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write the page here, rather than open it.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="PORT", help="Serve the page on loopback, until Ctrl-C.")
    ] = None,
    workdirs: Annotated[
        list[Path] | None,
        typer.Option("--workdir", metavar="DIR", help="Read the trace files here, with no Tempo. May be repeated."),
    ] = None,
) -> None:
    """Draw which session called which, as a page for the browser."""

    def draw() -> str:
        return _draw(otel_endpoint, workdirs or [], window)

    page = draw()
    if output or port is None:
        path = _write(page, output)
        print_out(one_line(f"murmur: topology written to {path}"))
        if not output:
            open_in_browser(path.as_uri())
    if port is not None:
        _serve(port, draw)


def _serve(port: int, draw: Callable[[], str]) -> None:
    """Serves the page on loopback, until Ctrl-C."""
    import asyncio

    from murmur.a2a.listener import open_port
    from murmur.a2a.server import Server
    from murmur.telemetry.topology.server import page_app

    try:
        listening = open_port("127.0.0.1", port)
    except MurError as error:
        raise MurError(error.code, error.message, "choose another --port; 0 takes any that is free") from None

    async def serve() -> None:
        server = Server(listening, page_app(draw))
        try:
            print_out(f"murmur: topology served at http://localhost:{listening.getsockname()[1]}")
            await asyncio.Event().wait()
        finally:
            await server.stop()

    with listening:
        asyncio.run(serve())


def _draw(endpoint: str | None, workdirs: list[Path], age: str) -> str:
    from murmur.telemetry.topology.files import read_spans
    from murmur.telemetry.topology.graph import build_graph
    from murmur.telemetry.topology.page import render_page
    from murmur.telemetry.topology.window import Window

    window = Window.ending_now(age)
    spans = read_spans(workdirs, window, show_notice)
    if endpoint or not workdirs:
        from murmur.telemetry.stack.plan import plan_stack
        from murmur.telemetry.topology.tempo import fetch_spans

        endpoint = endpoint or os.environ.get("MURMUR_OTEL_ENDPOINT") or plan_stack(show_notice).tempo.url
        spans += fetch_spans(endpoint, window, show_notice)
    return render_page(build_graph(spans), window.label)


def _write(page: str, output: Path | None) -> Path:
    import tempfile

    path = output or Path(tempfile.gettempdir(), f"murmur-topology-{time.time_ns() // 1_000_000}.html")
    try:
        if not output:
            path.touch(mode=0o600, exist_ok=False)  # others can write to that folder, and could guess the name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, "utf-8")
    except OSError as error:
        raise io_error(error, f"write {path}") from None
    return path
