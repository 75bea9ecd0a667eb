"""`mur policy`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from murmur_cli.options import ManifestOption
from murmur_cli.terminal import one_line, print_out, show_notice

app = typer.Typer(help="Check which hosts a sandbox may reach, or change that as it runs.", no_args_is_help=True)

_Entry = Annotated[
    str, typer.Argument(metavar="ENTRY", help="A host or URL, as in the manifest's capabilities.network.allow.")
]
_Running = Annotated[
    str | None,
    typer.Argument(metavar="[SESSION]", help="@N, an id or its end, or a capsule's name. By default, the only one."),
]


@app.command()
def check(
    url: Annotated[str, typer.Argument(help='A URL, "METHOD URL", or host:port. A host alone means https.')],
    manifest: ManifestOption = Path("murmur.yaml"),
) -> None:
    """Say whether commands may reach a URL, and by which rule. Exits 0 if so, and 1 if not.

    Nothing is looked up or connected to. A run also checks the addresses that a name resolves to.
    """
    from murmur.manifest.capsule import load_capsule
    from murmur.network.advice import describe_place, entry_for
    from murmur.network.batcher import verdict_event
    from murmur.network.entries import parse_request

    try:
        destination, request = parse_request(url)
    except ValueError as error:
        raise typer.BadParameter(one_line(f"{url!r} {error}"), param_hint="URL") from None
    policy = load_capsule(manifest, show_notice, env_file=False).policy
    verdict = policy.check(destination, request if policy.check(destination).is_by_rule else None)
    event = verdict_event(verdict)
    if verdict.entry:
        print_out(one_line(f"allowed  {describe_place(event)}  by the entry {verdict.entry.text}"))
        return
    assert verdict.reason
    print_out(one_line(f"denied  {describe_place(event)}  {verdict.reason.explanation}"))
    if entry := entry_for(event):
        print_out(f'  to allow it, add under capabilities.network.allow:  - "{entry}"')
    raise typer.Exit(1)


@app.command()
def allow(entry: _Entry, session: _Running = None) -> None:
    """Let a running session reach a host or URL."""
    session_id, _ = _ask(session, "allow", entry=entry)
    print_out(one_line(f"allowed  {entry}  in {session_id}"))


@app.command()
def revoke(entry: _Entry, session: _Running = None) -> None:
    """Take a host or URL from a running session, and cut its connections."""
    session_id, result = _ask(session, "revoke", entry=entry)
    print_out(one_line(f"revoked  {entry}  in {session_id}"))
    for other in result["remaining"]:
        print_out(one_line(f"  some of that is still reached by the entry {other}"))


@app.command()
def show(session: _Running = None) -> None:
    """Print a running session's policy, and what waits to be allowed."""
    _, result = _ask(session, "policy")
    lines = [f"{state}  {entry}" for state in ("allowed", "waiting") for entry in result[state]]
    print_out("\n".join(map(one_line, lines)) or "Nothing is allowed.")


def _ask(address: str | None, operation: str, **arguments: str) -> tuple[str, dict[str, Any]]:
    import asyncio

    from murmur.session.control.client import ask, find_session

    session_id = asyncio.run(find_session(address))
    return session_id, asyncio.run(ask(session_id, operation, **arguments))


@app.command()
def suggest(
    session: Annotated[
        str | None, typer.Argument(help="@N (@1 is the newest), an id or its end. By default, the newest.")
    ] = None,
    workdir: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the sessions are.")] = None,
) -> None:
    """Print what a session was denied, and the entries it never used."""
    from murmur.network.advice import AGENT_KEY, PolicyReview
    from murmur.trace.addresses import resolve_address
    from murmur.trace.reader import read_events

    review = PolicyReview(read_events(resolve_address(session, workdir)))
    for entry in review.always:
        review.wanted[AGENT_KEY][entry] += 0
    if review.wanted:
        print_out("# The agent asked for these hosts. Allow only those that you would send the workdir to.")
    elif not review.refused:
        print_out("# Nothing was denied.")
    for key, wanted in review.wanted.items():
        print_out("\n".join(f"{'  ' * depth}{name}:" for depth, name in enumerate(key.split("."))))
        for entry, count in wanted.most_common():
            why = {0: "you allowed it always", 1: "denied once"}.get(count, f"denied {count:,} times")
            print_out(f'      - "{one_line(entry)}"  # {why}')
    for heading, lines in (("Denied, with no entry to offer", review.refused), ("Never used", review.unused)):
        if lines:
            print_out("\n#   ".join([f"# {heading}:", *map(one_line, lines)]))
