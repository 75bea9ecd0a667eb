"""`mur trace`."""

from pathlib import Path
from typing import Annotated

import typer

from murmur.errors import MurError
from murmur_cli.options import ADDRESS_FORMS, SessionArgument, SessionsFolderOption
from murmur_cli.trace.export import export

app = typer.Typer(help="Read, compare, view and verify the traces of sessions.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Last = Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N sessions.")]


@app.command("list")
def list_sessions(last: Last = None, workdir: SessionsFolderOption = None, as_json: AsJson = False) -> None:
    """List the recorded sessions, newest first."""
    from murmur.trace.addresses import find_traces
    from murmur_cli.trace.listing import print_list

    print_list(find_traces(workdir)[::-1][:last], as_json)


@app.command()
def show(
    session: SessionArgument = None,
    body: Annotated[
        str | None,
        typer.Option(
            metavar="SELECTOR",
            help="Print one text: system, tools, response, message:<i>, task, stdout, stderr, or a hash.",
        ),
    ] = None,
    turn: Annotated[int | None, typer.Option(metavar="N", help="The turn that --body refers to.")] = None,
    workdir: SessionsFolderOption = None,
    as_json: AsJson = False,
) -> None:
    """Sum up a session: its turns, tokens, calls and connections."""
    from murmur.trace.addresses import resolve_address
    from murmur.trace.summary import summarize
    from murmur_cli.trace.show import print_body, print_summary

    if body is None and turn is not None:
        raise MurError("E-TRC-001", "--turn has no meaning without --body", "add --body response, or drop --turn")
    run = summarize(resolve_address(session, workdir))
    if body is None:
        print_summary(run, as_json)
    else:
        print_body(run, body, turn, as_json)


@app.command()
def steps(
    session: SessionArgument = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Add each call's input.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the session ends.")] = False,
    workdir: SessionsFolderOption = None,
    as_json: AsJson = False,
) -> None:
    """Show what the agent did, turn by turn."""
    from murmur.trace.addresses import resolve_address
    from murmur_cli.trace.steps import follow_steps, print_steps

    (follow_steps if follow else print_steps)(resolve_address(session, workdir), verbose, as_json)


@app.command()
def diff(
    sessions: Annotated[
        list[str] | None, typer.Argument(metavar="[BEFORE AFTER]", help=f"Each is {ADDRESS_FORMS}. By default, @2 @1.")
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="Exit 1 on this regression: status, denials, 'turns>+20%'. Repeatable."),
    ] = None,
    workdir: SessionsFolderOption = None,
    as_json: AsJson = False,
) -> None:
    """Compare two sessions, and find where their prompts diverged."""
    from murmur.trace.regressions import check, parse_rule
    from murmur_cli.trace.diff import print_diff
    from murmur_cli.trace.selection import before_and_after

    rules = [parse_rule(text) for text in fail_on or ()]
    a, b = before_and_after(sessions or ["@2", "@1"], workdir)
    findings = [check(rule, a, b) for rule in rules]
    print_diff(a, b, findings, as_json)
    if broken := [finding.rule.text for finding in findings if finding.broken]:
        raise MurError("E-TRC-010", f"run B broke {len(broken)} of {len(rules)} rules: {', '.join(broken)}")


@app.command()
def report(
    sessions: Annotated[
        list[str] | None, typer.Argument(metavar="[SESSION]...", help=f"Each is {ADDRESS_FORMS}. By default, all.")
    ] = None,
    last: Last = None,
    since: Annotated[str | None, typer.Option(metavar="AGE", help="Only sessions this recent: 30m, 2h, 1d.")] = None,
    workdir: SessionsFolderOption = None,
    as_json: AsJson = False,
) -> None:
    """Give the mean and the spread of many sessions' figures."""
    from murmur_cli.trace.report import print_report
    from murmur_cli.trace.selection import select_traces

    print_report(select_traces(sessions or [], last, since, workdir), workdir, as_json)


@app.command()
def view(
    sessions: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SESSION [OTHER]]", help=f"Each is {ADDRESS_FORMS}. Two are shown side by side."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the page here, and open no browser.")
    ] = None,
    workdir: SessionsFolderOption = None,
    as_json: AsJson = False,
) -> None:
    """Draw a session's timeline and file changes as one offline page."""
    from murmur_cli.trace.page import write_page
    from murmur_cli.trace.selection import one_or_two

    write_page(one_or_two(sessions or ["@1"], workdir), output, as_json)


@app.command()
def verify(
    session: SessionArgument = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--key", metavar="KEY|FILE", help="Trust this public key, in place of your own. Repeatable."),
    ] = None,
    workdir: SessionsFolderOption = None,
    as_json: AsJson = False,
) -> None:
    """Check by its seal that a session's record has not been altered.

    It exits 0 if the record is as it was sealed, 1 if it is not, and 3 if there is no seal.
    """
    from murmur.trace.addresses import resolve_address
    from murmur_cli.trace.verify import print_verdict

    raise typer.Exit(print_verdict(resolve_address(session, workdir), keys or [], as_json))


@app.command()
def key(as_json: AsJson = False) -> None:
    """Print your public key, with which others can verify your sessions."""
    from murmur_cli.trace.verify import print_key

    print_key(as_json)


@app.command()
def pull(
    url: Annotated[str, typer.Argument(metavar="URL", help="A `mur serve`, or one of its capsules.")],
    session: Annotated[
        str | None, typer.Argument(metavar="[SESSION]", help="@N, an id, or the end of an id. By default, all.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="AGE", help="Only sessions this recent: 30m, 2h, 1d.")] = None,
    workdir: Annotated[
        Path | None, typer.Option("--workdir", metavar="DIR", help="Where the sessions go. By default, ./workdir.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fetch your ended sessions from a server.

    Your token comes from MURMUR_A2A_TOKEN. A session that is here already is left as it is.
    """
    from murmur_cli.trace.pull import pull_sessions

    pull_sessions(url, session, since, workdir, as_json)


app.command()(export)
