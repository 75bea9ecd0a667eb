"""`mur eval`."""

import math
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from murmur.errors import MurError
from murmur_cli.options import ADDRESS_FORMS, EngineOption, NoEnvFileOption, OptionalManifestOption
from murmur_cli.terminal import show_notice

if TYPE_CHECKING:
    from murmur.evaluation.requirements import Requirement

app = typer.Typer(help="Run a set of tasks on several agents, and compare the results.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
WholeRun = Annotated[bool, typer.Option("--run", help="The address is a whole evaluation's, and not a session's.")]
Workdir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the evaluations and sessions are. By default, ./workdir.")
]
Require = Annotated[
    list[str] | None,
    typer.Option(metavar="REQ", help="Exit 1 unless this holds, as in 'pass-lead>0,p-value<0.05'. Repeatable."),
]
Output = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For report.html, report.json and junit.xml. Default: the evaluation's folder."),
]


@app.command()
def run(
    baseline: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="The baseline's folder or manifest. With --resume, also an evaluation."),
    ] = None,
    dataset: Annotated[Path | None, typer.Option(metavar="FILE", help="The cases. By default, eval.jsonl.")] = None,
    variant: Annotated[
        list[Path] | None, typer.Option(metavar="DIR|MANIFEST", help="A capsule to compare with it. Repeatable.")
    ] = None,
    repeat: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1000, help="Run each case N times on each arm. Default: 1.")
    ] = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", metavar="N", min=1, help="Run N trials at a time.")] = 4,
    max_usd: Annotated[float | None, typer.Option(metavar="USD", help="Stop once this much is spent in all.")] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop once this many tokens are used in all.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the newest evaluation: run the trials that have no verdict.")
    ] = False,
    require: Require = None,
    output: Output = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="Run the trials on this server. DIR and --variant then name its capsules."
        ),
    ] = None,
    engine: EngineOption = None,
    no_env_file: NoEnvFileOption = False,
    as_json: AsJson = False,
) -> None:
    """Run every case on every arm, and compare the arms."""
    from murmur.evaluation.addresses import names_evaluation, resolve_evaluation
    from murmur.evaluation.planning import Request, plan_evaluation, plan_resumption
    from murmur.evaluation.record import read_record
    from murmur_cli.evaluation.running import run_evaluation

    if max_usd is not None and not 0 < max_usd < math.inf:
        raise typer.BadParameter("it must be a number above 0", param_hint="--max-usd")
    requirements, address = _parsed(require), None
    if resume and baseline and (names_evaluation(str(baseline)) or not baseline.exists()):
        address, baseline = str(baseline), None
    request = Request(baseline, variant or (), dataset, repeat, engine, max_usd, max_tokens, not no_env_file, url)
    notify_once = lru_cache(show_notice)  # each launch repeats its manifest's warnings
    if resume:
        folder = resolve_evaluation(address, baseline.parent if baseline and baseline.is_file() else baseline)
        evaluation = plan_resumption(read_record(folder), request, notify_once)
    else:
        evaluation = plan_evaluation(request, notify_once)
    raise typer.Exit(run_evaluation(evaluation, jobs, requirements, output, notify_once, as_json=as_json))


@app.command()
def show(
    address: Annotated[
        str | None, typer.Argument(metavar="[ADDRESS]", help=f"{ADDRESS_FORMS}. By default, the newest.")
    ] = None,
    whole: WholeRun = False,
    output: Output = None,
    manifest: OptionalManifestOption = None,
    workdir: Workdir = None,
    as_json: AsJson = False,
) -> None:
    """Show a session's scores or, with --run, an evaluation's cases."""
    from murmur.evaluation.addresses import names_evaluation, resolve_evaluation
    from murmur.evaluation.comparison import compare_arms
    from murmur.evaluation.record import read_record
    from murmur.evaluation.scored_sessions import find_scored
    from murmur_cli.evaluation.reports import print_comparison, publish_reports
    from murmur_cli.evaluation.sessions import print_scored

    if whole or names_evaluation(address):
        comparison = compare_arms(read_record(resolve_evaluation(address, workdir)))
        print_comparison(comparison, (), as_json=as_json, every_case=True)
        publish_reports(comparison, (), output, quiet=as_json)
    elif output:
        raise typer.BadParameter("it goes with --run", param_hint="--output")
    else:
        print_scored(find_scored(address, workdir, manifest, show_notice), as_json=as_json)


@app.command()
def diff(
    addresses: Annotated[
        list[str] | None,
        typer.Argument(metavar="[A B]", help="Two sessions, by default @2 and @1. With --run, one evaluation or two."),
    ] = None,
    whole: WholeRun = False,
    require: Require = None,
    manifest: OptionalManifestOption = None,
    workdir: Workdir = None,
    as_json: AsJson = False,
) -> None:
    """Compare two sessions or, with --run, an evaluation's arms."""
    from murmur.evaluation.addresses import names_evaluation, resolve_evaluation
    from murmur.evaluation.comparison import compare_arms, side_by_side
    from murmur.evaluation.record import read_record
    from murmur.evaluation.requirements import enforce, judge
    from murmur.evaluation.scored_sessions import find_scored
    from murmur_cli.evaluation.reports import print_comparison
    from murmur_cli.evaluation.sessions import print_scored_pair

    requirements, given = _parsed(require), addresses or []
    is_whole = whole or any(map(names_evaluation, given))
    if requirements and not is_whole:
        raise typer.BadParameter("it goes with --run", param_hint="--require")
    if len(given) > 2 or (len(given) == 1 and not is_whole):
        hint = "name two sessions, as in `mur eval diff @2 @1`, or pass --run for an evaluation"
        raise MurError("E-EVAL-002", f"mur eval diff expects 0 or 2 arguments, got {len(given)}", hint)
    if not is_whole:
        before, after = (find_scored(each, workdir, manifest, show_notice) for each in given or ("@2", "@1"))
        print_scored_pair(before, after, as_json=as_json)
        return
    first, *second = (read_record(resolve_evaluation(each, workdir)) for each in given or ["@1"])
    comparison = compare_arms(side_by_side(first, second[0], show_notice) if second else first)
    findings = [judge(each, comparison) for each in requirements]
    print_comparison(comparison, findings, as_json=as_json)
    enforce(findings, comparison)


def _parsed(texts: list[str] | None) -> "list[Requirement]":
    from murmur.evaluation.requirements import parse_requirements

    try:
        return parse_requirements(texts or ())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--require") from None
