"""`mur doctor`, `mur prune` and `mur schema`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from murmur.errors import MurError
from murmur.progress import working
from murmur_cli.options import NoEnvFileOption, OptionalManifestOption
from murmur_cli.terminal import one_line, print_out, show_error, show_notice, styled
from murmur_cli.wording import size

_COLOURS = {"ok": "green", "note": "cyan", "warning": "yellow", "failed": "red"}


def doctor(manifest: OptionalManifestOption = None, no_env_file: NoEnvFileOption = False) -> None:
    """Check that an agent can run here, and say what to fix.

    It checks the manifest, the keys, Docker or what stands in for it, the image and the ports.
    It changes nothing, gets no image and calls no model.
    The exit code is 1 if a check fails.
    """
    from murmur_cli.signals import Stopper

    raise typer.Exit(Stopper().run(_report_checks(manifest, env_file=not no_env_file)))


async def _report_checks(path: Path | None, *, env_file: bool) -> int:
    """Prints each finding, and returns the exit code."""
    from murmur.upkeep.doctor import run_checks

    findings = await run_checks(path, env_file=env_file)
    for finding in findings:
        verdict = styled(f"{finding.verdict:<8}", _COLOURS[finding.verdict], sys.stdout)
        print_out(f"{verdict} {finding.subject:<9} {one_line(finding.message)}")
        if finding.fix:
            print_out(f"{'':<18} {'fix' if finding.verdict == 'failed' else 'hint'}: {one_line(finding.fix)}")
    failures = sum(finding.verdict == "failed" for finding in findings)
    print_out(f"\n{failures} to fix." if failures else "\nNothing to fix.")
    return int(failures > 0)


def prune(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    unapplied: Annotated[
        bool, typer.Option("--unapplied", help="Also remove the copies whose work has not been applied.")
    ] = False,
) -> None:
    """Free disk space: remove what your sessions have left unused.

    Traces, conversations, installed artifacts, unapplied work and all that a running session uses are kept.
    """
    from murmur.upkeep.prune import prune_leftovers

    sizes, has_failed = [], False
    with working(show_notice, "looking for what is unused" if dry_run else "removing what is unused"):
        for result in prune_leftovers(show_notice, dry_run=dry_run, unapplied=unapplied):
            if isinstance(result, MurError):
                show_error(result)
                has_failed = True
            else:
                print_out(
                    f"{result.kind:<12} {'?' if result.size is None else size(result.size):>9}  {one_line(result.name)}"
                )
                sizes.append(result.size)
    if sizes:
        total = size(sum(filter(None, sizes))) + (" or more" if None in sizes else "")
        print_out(f"{'Would remove' if dry_run else 'Removed'} {len(sizes)}, freeing {total}.")
    elif not has_failed:
        print_out("Nothing to remove.")
    raise typer.Exit(int(has_failed))


def schema(
    file: Annotated[Literal["manifest", "rig"], typer.Argument(help="Whether it describes murmur.yaml or rig.yaml.")],
) -> None:
    """Print a JSON Schema, with which an editor can check mur's files."""
    from murmur.schemas import json_schema

    print_out(json.dumps(json_schema(file), indent=2))


def register(mur: typer.Typer) -> None:
    for command in (doctor, prune, schema):
        mur.command()(command)
