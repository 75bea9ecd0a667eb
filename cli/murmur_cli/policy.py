"""`mur policy`."""

from pathlib import Path
from typing import Annotated

import typer

from murmur_cli.options import ManifestOption
from murmur_cli.terminal import one_line, print_out, show_notice

app = typer.Typer(help="Ask about a capsule's network policy.", no_args_is_help=True)


@app.command()
def check(
    url: Annotated[str, typer.Argument(help="A URL, or host:port. A host alone means https.")],
    manifest: ManifestOption = Path("murmur.yaml"),
) -> None:
    """Say whether commands may reach a URL, and by which rule. Exits 0 if so, and 1 if not.

    Nothing is looked up or connected to. A run also checks the addresses that a name resolves to.
    """
    from murmur.manifest.capsule import load_capsule
    from murmur.network.advice import entry_for
    from murmur.network.entries import parse_destination
    from murmur.trace.events import Network

    try:
        destination = parse_destination(url)
    except ValueError as error:
        raise typer.BadParameter(one_line(f"{url!r} {error}"), param_hint="URL") from None
    verdict = load_capsule(manifest, show_notice, env_file=False).policy.check(destination)
    if verdict.entry:
        print_out(one_line(f"allowed  {destination}  by the entry {verdict.entry.text}"))
        return
    assert verdict.reason
    print_out(f"denied  {destination}  {verdict.reason.explanation}")
    denial = Network(host=destination.host, port=destination.port, scheme=destination.scheme, reason=verdict.reason)
    if entry := entry_for(denial):
        print_out(f'  to allow it, add under capabilities.network.allow:  - "{entry}"')
    raise typer.Exit(1)


@app.command()
def suggest(
    session: Annotated[str | None, typer.Argument(help="A session's address. The default is the newest.")] = None,
    workdir: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the sessions are.")] = None,
) -> None:
    """Print the entries that a run was denied, and those it never used."""
    from murmur.network.advice import PolicyReview
    from murmur.trace.addresses import resolve_address
    from murmur.trace.reader import read_events

    review = PolicyReview(read_events(resolve_address(session, workdir)))
    if review.wanted:
        print_out("# The agent asked for these hosts. Allow only those that you would send the workdir to.")
    elif not review.refused:
        print_out("# Nothing was denied.")
    for key, wanted in review.wanted.items():
        print_out("\n".join(f"{'  ' * depth}{name}:" for depth, name in enumerate(key.split("."))))
        for entry, count in wanted.most_common():
            print_out(f'      - "{entry}"  # denied {"once" if count == 1 else f"{count:,} times"}')
    for heading, lines in (("Denied, with no entry to offer", review.refused), ("Never used", review.unused)):
        if lines:
            print_out("\n#   ".join([f"# {heading}:", *map(one_line, lines)]))
