"""`mur rig test`: a line for each case, the reports, and the exit code."""

import sys
from functools import cache
from pathlib import Path

from murmur.errors import MurError, Notice
from murmur.locations import SESSIONS_FOLDER
from murmur.progress import Work, working
from murmur.rig.cases import CaseReport, run_case
from murmur.rig.models import Mode
from murmur.rig.plan import RigPlan
from murmur.rig.reports import write_reports
from murmur_cli.rig.progress import MergedProgress
from murmur_cli.terminal import one_line, print_out, printable, show_notice, styled
from murmur_cli.wording import counted

_MODES = {"replay": "replayed", "record": "recorded", "live": "live models"}


async def run_cases(plan: RigPlan, only: str, mode: Mode, output: Path | None, *, verbose: bool) -> int:
    path = plan.document.path
    if not plan.file.cases:
        raise MurError("E-MAN-001", f"{path} has no cases", "add `cases: [{name: it answers, message: Hello.}]`")
    cases = [case for case in plan.file.cases if only.casefold() in case.name.casefold()]
    if not cases:
        names = "; ".join(case.name for case in plan.file.cases)
        raise MurError("E-RIG-005", f"no case has {only!r} in its name", f"the cases are: {names}")

    notify_once, watch = cache(show_notice), MergedProgress(plan.file.members) if verbose else None
    reports = []
    with working(show_notice, "testing", Work("case", len(cases))) as work:
        for case in cases:
            work.detail = case.name
            reports.append(await run_case(plan, case, mode, notify_once, watch))
            work.done += 1
            _show(reports[-1])
    if mode == "record" and not any(report.mode or report.errors for report in reports):
        show_notice(Notice("note", "nothing was recorded, since no member of these cases calls a model"))
    passed = sum(report.passed for report in reports)
    print_out(f"\n{passed} passed, {len(reports) - passed} failed")
    suite = f"{plan.folder.resolve().name}/{path.name}"
    for kind, file in write_reports(output or path.with_name(SESSIONS_FOLDER), suite, reports).items():
        print_out(one_line(f"{kind + ':':<9} {file}"))
    return 0 if passed == len(reports) else 1


def _show(report: CaseReport) -> None:
    mark = styled("PASS", "green", sys.stdout) if report.passed else styled("FAIL", "red", sys.stdout)
    facts = [f"{report.seconds:.1f} s"]
    if not report.errors:
        facts += [counted(report.result.turns, "turn"), f"{report.result.tokens:,} tokens"]
        facts += [_MODES[report.mode]] if report.mode else []
    print_out(f"{mark}  {one_line(report.name)}  {styled('(' + ', '.join(facts) + ')', 'dim', sys.stdout)}")
    for line in report.explanation():
        print_out("      " + printable(line).replace("\n", "\n        "))
