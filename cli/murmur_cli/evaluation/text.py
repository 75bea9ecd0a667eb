"""A comparison, as lines for the terminal."""

from collections.abc import Iterator, Sequence

from murmur.evaluation.comparison import CaseRow, Comparison, Totals
from murmur.evaluation.requirements import Finding
from murmur.text import shorten
from murmur_cli.evaluation.wording import (
    arm_text,
    caveats,
    conclusion,
    finding_text,
    shown_path,
    size_text,
    spent_text,
    summary_rows,
)
from murmur_cli.terminal import one_line
from murmur_cli.wording import NONE, counted, heading, in_columns, labelled, mark

MAX_CASES = 40  # without `every_case`
ID_CHARACTERS = 60


def comparison_lines(comparison: Comparison, findings: Sequence[Finding], *, every_case: bool) -> Iterator[str]:
    """Without `every_case`, it lists only the cases that set the arms apart or, with one arm, that did not pass."""
    record, names = comparison.record, [each.arm.name for each in comparison.arms]
    yield heading(record.plan.id)
    yield labelled("dataset", f"{shown_path(record.plan.dataset)} ({size_text(comparison)})")
    yield from (labelled(arm.name, f"{shown_path(arm.manifest)} ({arm_text(arm)})") for arm in record.plan.arms)
    yield labelled("spent", spent_text(record.spent))

    rows = comparison.cases if every_case else [row for row in comparison.cases if _stands_out(row)][:MAX_CASES]
    if rows:
        cells = ([shorten(one_line(row.case.id), ID_CHARACTERS), *map(_cell, row.arms.values())] for row in rows)
        yield from ["", *in_columns([["case", *names], *cells])]
        if others := len(comparison.cases) - len(rows):
            yield f"and {counted(others, 'other case')}, which `mur eval show --run` lists"
    yield from ["", *in_columns([["", *names], *summary_rows(comparison)])]
    for test in comparison.tests:
        yield from ["", *conclusion(test)]
    for caveat in caveats(comparison):
        yield from ["", caveat]
    if findings:
        verdicts = [["met" if each.met else "not met", each.requirement, finding_text(each)] for each in findings]
        yield from ["", heading("requirements"), *in_columns(verdicts)]


def _stands_out(row: CaseRow) -> bool:
    verdicts = {result.verdict for totals in row.arms.values() for result in totals.results}
    return row.arms_differ or "error" in verdicts or (len(row.arms) == 1 and "fail" in verdicts)


def _cell(totals: Totals) -> str:
    """A mark and the end of the session's id for a single trial, and counts for several."""
    if len(totals.results) == 1:
        (result,) = totals.results
        verdict = "error" if result.verdict == "error" else mark(result.verdict == "pass")
        return f"{verdict} {(result.session_id or '')[-8:]}"
    passes = sum(each.verdict == "pass" for each in totals.results)
    counts = [f"{passes}/{len(totals.judged)}"] * bool(totals.judged) + [counted(totals.errors, "error")] * bool(
        totals.errors
    )
    return ", ".join(counts) or NONE
