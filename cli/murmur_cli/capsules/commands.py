"""`mur ps`, `send` and `stop`."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from murmur.errors import MurError
from murmur.progress import Work, working
from murmur.text import compact_json
from murmur_cli.terminal import one_line, print_out, show_notice
from murmur_cli.wording import in_columns

STOP_SECONDS = 30


def register(mur: typer.Typer) -> None:
    for command in (ps, send, stop):
        mur.command()(command)


def ps(as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each.")] = False) -> None:
    """List the running agents that you can send tasks to."""
    from murmur.session.registry import running

    if as_json:
        for entry in running():
            print_out(compact_json(asdict(entry)).decode())
        return
    rows = [("SESSION", "NAME", "URL", "PID", "UP")]
    rows += [(each.session_id, one_line(each.name), each.url, str(each.pid), _age(each.started)) for each in running()]
    print_out("\n".join(in_columns(rows)))


def send(
    capsule: Annotated[
        str, typer.Argument(metavar="AGENT", help="A name or session from `mur ps`, or any A2A agent's URL.")
    ],
    text: Annotated[str, typer.Argument(help="The task, or the reply to a question. - reads standard input.")],
    context: Annotated[str | None, typer.Option(metavar="ID", help="The conversation that it belongs to.")] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the task's id, and return.")] = False,
    timeout: Annotated[
        int | None, typer.Option(metavar="SECONDS", min=1, help="Cancel the task if it takes longer.")
    ] = None,
) -> None:
    """Send a task to a running agent, and print the answer."""
    from murmur_cli.capsules.send import message_text, recipient, send_message
    from murmur_cli.signals import Stopper

    (peer, its_context), text = recipient(capsule), message_text(text)
    raise typer.Exit(Stopper().run(send_message(peer, text, context or its_context, timeout, wait=not no_wait)))


def stop(
    capsules: Annotated[
        list[str] | None, typer.Argument(metavar="[AGENT...]", help="Names or sessions from `mur ps`.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Stop every agent that `mur ps` lists.")] = False,
) -> None:
    """Stop running agents, and wait until their sandboxes are gone."""
    from murmur.session.registry import find, running

    if bool(capsules) == everything:
        raise typer.BadParameter("name the capsules to stop, or pass --all")
    entries = running() if everything else list(dict.fromkeys(map(find, capsules or ())))
    for entry in entries:
        entry.stop()
    deadline = time.monotonic() + STOP_SECONDS
    with working(show_notice, "stopping", Work("session", len(entries))) as work:
        for entry in entries:
            while entry.is_running:
                if time.monotonic() > deadline:
                    problem = f"{entry.session_id} did not stop within {STOP_SECONDS} s"
                    raise MurError("E-A2A-004", problem, f"`kill -9 {entry.pid}` ends its process, and its sandbox too")
                time.sleep(0.02)
            print_out(f"stopped {one_line(entry.name)} ({entry.session_id})")
            work.done += 1


def _age(since: float) -> str:
    seconds = max(int(time.time() - since), 0)
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= size), f"{seconds}s")
