"""`mur trace report`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple
from pathlib import Path

from murmur.errors import Notice
from murmur.trace.aggregate import Report, Spread, aggregate
from murmur.trace.metrics import METRICS, Unit
from murmur_cli.printing import print_json, print_lines
from murmur_cli.terminal import show_notice
from murmur_cli.trace import formatting
from murmur_cli.wording import NONE, dollars, heading

_COLUMNS = {"Metric": 22, "Mean": 14, "StdDev": 14, "Min": 14, "Max": 14}
_LABELS = {
    "turns": "turns",
    "duration_ms": "duration (ms)",
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "cost_usd": "cost",
    "tool_calls": "tool calls",
    "tool_success": "tool success (%)",
    "shell_calls": "shell calls",
    "file_transfers": "file transfers",
    "transferred_bytes": "transferred (bytes)",
    "denials": "denials",
}


def print_report(paths: Sequence[Path], workdir: Path | None, as_json: bool) -> None:
    report = aggregate(paths)
    if report.skipped:
        show_notice(Notice("note", f"skipped {report.skipped} incomplete session(s)"))
    if as_json:
        print_json({key: value for key, value in asdict(report).items() if key != "agents" or value})
    else:
        print_lines(_lines(report, str(workdir) if workdir else _folders(paths)))


def _folders(paths: Sequence[Path]) -> str:
    folders = {path.parent.parent if path.parent.name.startswith("ses_") else path.parent for path in paths}
    if len(folders) > 2:
        return f"{len(folders)} folders"
    return ", ".join(f"./{each}/" if each.name and not each.is_absolute() else f"{each}/" for each in sorted(folders))


def _lines(report: Report, place: str) -> Iterator[str]:
    yield from (f"Sessions: {report.sessions}  ({place})", "")
    yield from _table(report.metrics)
    yield from ("", "Exit status:")
    for status, count in report.statuses.items():
        yield f"  {status:<24} {count}  ({count / report.sessions:.1%})"
    if report.agents:
        yield from ("", "External agents, whose tool results are as they reported them:")
        yield from (f"  {agent:<24} {count}" for agent, count in report.agents.items())
    if report.tasks:
        yield from ("", heading("Per-task averages (multi-task sessions only)"))
        yield from _table(report.task_metrics, "task ")
        yield f"Tasks: {report.tasks}"


def _table(spreads: Mapping[str, Spread | None], prefix: str = "") -> Iterator[str]:
    rows = [
        [prefix + _LABELS[name], *(_cell(value, METRICS[name].unit) for value in astuple(spread))]
        if spread
        else [prefix + _LABELS[name], *[NONE] * 4]
        for name, spread in spreads.items()
        if name in _LABELS
    ]
    return formatting.table(_COLUMNS, rows)


def _cell(value: float, unit: Unit) -> str:
    if unit == "usd":
        return dollars(value)
    return f"{int(value):,}" if unit in ("ms", "tokens", "bytes") else f"{value:.1f}"
