"""A comparison in words and figures, as the terminal and the page both give it."""

import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from murmur.evaluation.comparison import ArmColumn, Comparison, Measure, PairedTest
from murmur.evaluation.record import PlannedArm, Spending
from murmur.evaluation.requirements import Finding
from murmur.evaluation.statistics import CONFIDENCE, cases_needed
from murmur.locations import SESSIONS_FOLDER
from murmur_cli.wording import NONE, counted, dollars, duration


def shown_path(path: Path | str) -> str:
    """A path from the current folder, if it is inside that."""
    return os.path.relpath(path) if Path(path).absolute().is_relative_to(Path.cwd()) else str(path)


def resume_command(folder: Path) -> str:
    is_here = folder.parent == Path(SESSIONS_FOLDER).resolve()
    return f"mur eval run --resume {folder.name if is_here else shlex.quote(shown_path(folder))}"


def spent_text(spent: Spending) -> str:
    return counted(spent.tokens, "token") + (f", {dollars(spent.usd)}" if spent.usd else "")


def arm_text(arm: PlannedArm) -> str:
    return ", ".join(filter(None, [arm.capsule, arm.agent, arm.model]))


def size_text(comparison: Comparison) -> str:
    plan = comparison.record.plan
    return f"{counted(len(plan.cases), 'case')}, {counted(plan.settings.repeat, 'trial')} of each on each arm"


def summary_rows(comparison: Comparison) -> Iterator[list[str]]:
    """The table of totals: a label, and a cell for each arm. A row that no arm has a figure for is left out."""
    for cells in zip(*(_column(arm, comparison).items() for arm in comparison.arms), strict=True):
        if any(text for _, text in cells):
            yield [cells[0][0], *(text or NONE for _, text in cells)]


def _column(arm: ArmColumn, comparison: Comparison) -> dict[str, str | None]:
    totals, rate = arm.totals, arm.totals.pass_rate
    tokens, cost = totals.per_pass("spend_tokens"), totals.per_pass("cost_usd")
    ks = (
        sorted({k for each in comparison.arms for k in each.pass_at})
        if comparison.record.plan.settings.repeat > 1
        else []
    )
    return {
        "passed": f"{totals.passes:,}/{len(totals.rated):,}",
        "errors": f"{totals.errors:,}" if comparison.errors else None,
        "pass rate": None if rate is None else f"{rate:.0%}",
        f"{CONFIDENCE:.0%} interval": arm.interval and "{:.0%} to {:.0%}".format(*arm.interval),
        **{f"pass@{k}": f"{arm.pass_at[k]:.0%}" if k in arm.pass_at else None for k in ks},
        "scorers passed": "{:,}/{:,}".format(*totals.scored) if totals.scored.trials else None,
        "tokens per pass": None if tokens is None else f"{tokens:,.0f}",
        "cost per pass": None if cost is None else dollars(cost),
        "median tokens": _spread(totals.measure("spend_tokens"), "{:,.0f}".format),
        "median turns": _spread(totals.measure("turns"), "{:g}".format),
        "median time": _spread(totals.measure("agent_ms"), duration),
    }


def _spread(measure: Measure | None, written: Callable[[float], str]) -> str | None:
    if not measure:
        return None
    extent = f" ({written(measure.min)} to {written(measure.max)})" if measure.min != measure.max else ""
    return written(measure.median) + extent


def conclusion(test: PairedTest) -> tuple[str, str]:
    """What a paired test shows, in one plain sentence, and then the evidence."""
    if not test.pairs:
        return f"The {test.arm} cannot be compared with the baseline.", "No case has a verdict on both."
    cases, differing = counted(test.better + test.worse + test.tied, "case"), test.better + test.worse
    p_value = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.3g}"
    evidence = f"Of {cases}, it did better on {test.better:,} and worse on {test.worse:,}: {p_value} in a paired test."
    if test.is_significant:
        side = "better" if test.lead > 0 else "worse"
        return f"The {test.arm} is {side} than the baseline, by more than chance explains.", evidence
    if differing < (needed := cases_needed(test.level)):
        evidence += f" Telling the arms apart takes at least {needed} cases that differ."
    else:
        evidence += f" Telling the arms apart takes p < {test.level:.3g}."
    if not test.lead:
        return f"The {test.arm} passed as often as the baseline.", evidence
    lead = f"{abs(test.lead):,} {'more' if test.lead > 0 else 'fewer'}"
    return f"The difference could be chance: the {test.arm} passed {lead} of {counted(test.pairs, 'trial')}.", evidence


def caveats(comparison: Comparison) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    if shortfall := comparison.shortfall:
        yield f"The evaluation is incomplete: {shortfall}. The figures leave those out."
    if comparison.unrated:
        yield f"The pass rates leave out {counted(comparison.unrated, 'case')} with no check."


def finding_text(finding: Finding) -> str:
    return finding.reason or f"{finding.measure} is {finding.actual:.10g}"
