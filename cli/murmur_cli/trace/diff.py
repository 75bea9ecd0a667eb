"""`mur trace diff`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from murmur.trace.comparison import Change, Hashes, TurnPair, changes, first_turn_hashes, turn_pairs
from murmur.trace.events import LOST
from murmur.trace.regressions import Finding
from murmur.trace.summary import Summary
from murmur_cli.printing import print_json, print_lines
from murmur_cli.trace import formatting
from murmur_cli.trace.formatting import figure, short_id
from murmur_cli.trace.session_json import session_json
from murmur_cli.wording import NONE, heading, mark

_COLUMNS = {"Metric": 22, "Run A": 16, "Run B": 16, "Delta": 26}


def print_diff(a: Summary, b: Summary, findings: Sequence[Finding], as_json: bool) -> None:
    if as_json:
        print_json(_json(a, b, findings))
    else:
        print_lines(_lines(a, b, findings))


def metric_rows(a: Summary, b: Summary) -> Iterator[list[str]]:
    for change in changes(a, b):
        unit = change.metric.unit
        yield [change.metric.label, figure(change.a, unit), figure(change.b, unit), _delta(change)]
    if a.start.agent or b.start.agent:
        yield ["tool results", *("reported" if run.start.agent else "seen by the host" for run in (a, b)), NONE]
        yield ["agent", *(run.start.agent or ("built in" if run.model else NONE) for run in (a, b)), NONE]
        yield ["model", *(run.model or NONE for run in (a, b)), NONE]
    if not (a.start.agent and b.start.agent):
        yield ["compaction", *map(_compaction, (a, b)), NONE]
    yield ["exit status", a.status, b.status, NONE]


def divergence_lines(a: Summary, b: Summary) -> Iterator[str]:
    for side, run in (("A", a), ("B", b)):
        if not run.turns and not run.has_hashes:
            yield f"run {side} made no request to a model"
        elif not run.has_hashes:
            yield f"run {side} recorded no content hashes — it ran under trace.capture: none"
    if a.has_hashes and b.has_hashes:
        for label, hashes in zip(("system prompt:", "tool schemas:"), first_turn_hashes(a, b), strict=True):
            verdict = f"identical  {short_id(hashes.a)}" if hashes.a == hashes.b else f"differs    {_both(hashes)}"
            yield f"{label:<15}{verdict}"
        yield from map(_turn_line, turn_pairs(a, b))


def _lines(a: Summary, b: Summary, findings: Sequence[Finding]) -> Iterator[str]:
    yield from formatting.table(_COLUMNS, metric_rows(a, b))
    yield from ("", heading("Prefix divergence"))
    yield from divergence_lines(a, b)
    if findings:
        yield from ("", heading("Rules"))
        yield from (f"{mark(not each.broken)} {each.rule.text}  {_finding_detail(each)}" for each in findings)


def _compaction(run: Summary) -> str:
    if run.start.agent:  # it compacts by itself, and tells no one
        return NONE
    return formatting.turn_name(run.last_compaction.turn) if run.last_compaction else "none"


def _delta(change: Change) -> str:
    if change.delta is None:
        return NONE
    if change.better is None:
        return "="
    amount, unit = abs(change.delta), change.metric.unit
    text = (
        figure(amount, unit) if unit in ("ms", "usd", "bytes") else f"{amount:.{int(unit in ('average', 'percent'))}f}"
    )
    return f"{'+' if change.delta > 0 else '-'}{text} ({change.better} better)"


def _both(hashes: Hashes) -> str:
    return f"A {short_id(hashes.a)}  B {short_id(hashes.b)}"


def _turn_line(pair: TurnPair) -> str:
    place = f"{f'task {pair.task} ' if pair.task > 1 else ''}turn {pair.turn}:"
    if pair.only_in:
        return f"{place}  only in run {pair.only_in}"
    if pair.differing and LOST in (pair.differing.a, pair.differing.b):
        return f"{place}  cannot be compared: its first messages are lost, since a trace lacks a line"
    if pair.differing:
        return f"{place}  diverges at message {pair.shared_messages}  {_both(pair.differing)}"
    return f"{place}  identical  ({pair.shared_messages} messages)"


def _finding_detail(finding: Finding) -> str:
    parts = []
    if change := finding.change:
        share = f" ({change.delta / change.a:+.1%})" if change.delta and change.a else ""
        parts.append(f"{figure(change.a, change.metric.unit)} → {figure(change.b, change.metric.unit)}{share}")
    return "; ".join([*parts, finding.remark] if finding.remark else parts)


def _json(a: Summary, b: Summary, findings: Sequence[Finding]) -> dict[str, Any]:
    divergence = None
    if a.has_hashes and b.has_hashes:
        system, tools = map(asdict, first_turn_hashes(a, b))
        divergence = {"system": system, "tools": tools, "turns": map(asdict, turn_pairs(a, b))}
    return {
        "a": session_json(a),
        "b": session_json(b),
        "metrics": {
            each.metric.name: {"a": each.a, "b": each.b, "delta": each.delta, "better": each.better}
            for each in changes(a, b)
        },
        "divergence": divergence,
        "rules": [
            {"rule": each.rule.text, "broken": each.broken, "detail": _finding_detail(each)} for each in findings
        ],
    }
