"""`mur trace export`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from murmur.errors import MurError, Notice
from murmur.progress import Work, working
from murmur_cli.options import SessionsFolderOption
from murmur_cli.terminal import one_line, print_out, show_notice, write

if TYPE_CHECKING:
    from murmur.telemetry.endpoints import Endpoint


def export(
    sessions: Annotated[
        list[str] | None, typer.Argument(help="Each a path, @N, an id or its end. Default: the newest.")
    ] = None,
    workdir: SessionsFolderOption = None,
    otel_endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="An OTLP/HTTP collector. Default: that of ./murmur.yaml, of the OTEL_* variables, or of mur observe.",
        ),
    ] = None,
    form: Annotated[
        Literal["otlp", "atif"],
        typer.Option("--format", help="otlp sends spans. atif prints one session as a trajectory for Harbor."),
    ] = "otlp",
) -> None:
    """Send sessions to an OpenTelemetry collector, or print one in ATIF."""
    if form == "otlp":
        _send_spans(sessions or ["@1"], workdir, otel_endpoint)
    elif otel_endpoint is not None:
        raise MurError("E-TRC-002", "--otel-endpoint has no meaning with --format atif", "drop one of them")
    else:
        _print_trajectory(sessions or ["@1"], workdir)


def _print_trajectory(sessions: list[str], workdir: Path | None) -> None:
    from murmur.telemetry.atif import trajectory
    from murmur.trace.addresses import resolve_address
    from murmur.trace.summary import summarize

    if len(sessions) > 1:
        problem = f"--format atif takes one session, got {len(sessions)}"
        raise MurError("E-TRC-002", problem, "export each to a file of its own")
    document = trajectory(summarize(resolve_address(sessions[0], workdir)))
    write([json.dumps(document, indent=2), "\n"])
    if notes := document.get("notes"):
        show_notice(Notice("note", notes))


def _send_spans(sessions: list[str], workdir: Path | None, otel_endpoint: str | None) -> None:
    from murmur.telemetry.otlp import Sender
    from murmur.telemetry.recorded import finished_spans
    from murmur.trace.addresses import resolve_address
    from murmur.trace.reader import is_running

    traces = dict.fromkeys(resolve_address(address, workdir) for address in sessions)
    recorded = {trace: finished_spans(trace) for trace in traces}  # a bad one stops the command before any is sent
    endpoint = _endpoint(otel_endpoint)
    sender = Sender(endpoint)
    with working(show_notice, "sending", Work("session", len(recorded), is_steady=True)) as work:
        for trace, spans in recorded.items():
            try:
                count = sender.send(spans)
            except MurError as error:
                hint = "check the endpoint; `mur observe up` starts a collector on this machine"
                raise MurError(error.code, error.message, error.hint or hint) from None
            print_out(one_line(f"{trace.absolute().parent.name}: {count} span(s) sent to {endpoint}"))
            if is_running(trace):
                show_notice(Notice("note", "that session is still running, so only its finished tasks were sent"))
            work.done += 1


def _endpoint(given: str | None) -> "Endpoint":
    from murmur.manifest.capsule import MANIFEST_FILE, load_capsule
    from murmur.telemetry.endpoints import TRACES_PATH, URL_HINT, Endpoint, environment_endpoint, manifest_endpoint
    from murmur.telemetry.stack.plan import plan_stack

    if given is not None:
        try:
            return Endpoint.parse(given).at(TRACES_PATH)
        except ValueError:
            raise MurError("E-OBS-001", "--otel-endpoint is not an http or https URL", URL_HINT) from None
    manifest = Path(MANIFEST_FILE)
    named = manifest_endpoint(load_capsule(manifest, show_notice)) if manifest.is_file() else None
    return named or environment_endpoint(show_notice) or plan_stack(show_notice).collector
