"""`mur observe`."""

from typing import TYPE_CHECKING, Annotated

import typer

from murmur.errors import MurError, Notice
from murmur_cli.browser import open_in_browser
from murmur_cli.options import SessionArgument, SessionsFolderOption
from murmur_cli.terminal import print_out, show_notice

if TYPE_CHECKING:
    from murmur.telemetry.stack.plan import StackPlan

app = typer.Typer(help="Search and chart your sessions in Grafana, a local web app.", no_args_is_help=True)


@app.command()
def up() -> None:
    """Start Tempo and Grafana, and wait until they are ready."""
    from murmur.telemetry.stack.control import bring_up

    plan = _plan()
    bring_up(plan, show_notice)
    print_out(f"grafana: {plan.grafana.url}\ntempo:   {plan.tempo.url}\notlp:    http://localhost:{plan.otlp_port}")


@app.command()
def down(
    volumes: Annotated[bool, typer.Option("--volumes", "-v", help="Also delete the spans and Grafana's data.")] = False,
) -> None:
    """Stop Tempo and Grafana. Their data stays."""
    from murmur.telemetry.stack.control import take_down

    take_down(_plan(), show_notice, with_data=volumes)
    print_out(f"The stack is down, and its data is {'deleted' if volumes else 'kept'}.")


@app.command()
def status() -> None:
    """Show whether Tempo and Grafana are ready. The exit code is 0 if both are."""
    from murmur.telemetry.stack import control

    found = control.status(_plan(), show_notice)
    for container, condition in found.conditions:
        print_out(f"{container.service + ':':<8} {condition:<9} {container.url}")
    if found.waiting:
        print_out(f"waiting: {found.waiting} session(s), to be sent when Tempo is up")
    if any(condition != "ready" for _, condition in found.conditions):
        if found.failure:
            show_notice(Notice("warning", found.failure.message, found.failure.hint))
        raise typer.Exit(1)


@app.command("open")
def open_(session: SessionArgument = None, workdir: SessionsFolderOption = None) -> None:
    """Open a session in Grafana, or the dashboard if none is here.

    This starts Tempo and Grafana and sends the session first, if need be.
    """
    from murmur.telemetry.otlp import Sender
    from murmur.telemetry.recorded import finished_spans
    from murmur.telemetry.stack.control import bring_up
    from murmur.telemetry.stack.links import dashboard_link, session_link
    from murmur.telemetry.stack.probes import is_ready, responds_ok
    from murmur.trace.addresses import find_traces, resolve_address

    plan = _plan()
    has_trace = session is not None or workdir is not None or find_traces()
    spans = finished_spans(resolve_address(session, workdir)) if has_trace else []
    if session and not spans:
        raise MurError("E-TRC-002", f"{session} has not finished a task yet", "its spans are sent when it does")
    if not all(map(is_ready, plan.containers)):
        bring_up(plan, show_notice)
    absent = {each for each in {span.trace_id for span in spans} if not responds_ok(plan.tempo, f"/api/traces/{each}")}
    Sender(plan.collector).send([span for span in spans if span.trace_id in absent])
    link = session_link(plan.grafana.url, spans) if spans else dashboard_link(plan.grafana.url)
    print_out(link)
    open_in_browser(link)


def _plan() -> "StackPlan":
    from murmur.telemetry.stack.plan import plan_stack

    return plan_stack(show_notice)
