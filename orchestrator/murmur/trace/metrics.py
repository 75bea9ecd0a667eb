"""The figures by which sessions are compared. `diff`, its gate and `report` all take them from here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from murmur.trace.summary import Calls, Summary

Unit = Literal["count", "tokens", "average", "ms", "percent", "usd", "bytes"]


@dataclass(frozen=True)
class Metric:
    """One figure of a session: its names, its unit, and how to take it from a summary."""

    name: str  # in rules and in JSON
    label: str
    unit: Unit
    of: Callable[[Summary], float | None]
    higher_is_better: bool = False
    applies: Callable[[Summary], bool] = lambda _: True  # a table leaves it out if it applies to no session


def _has_transfers(run: Summary) -> bool:
    return run.transfers.count > 0


def _sees_commands(run: Summary) -> bool:
    """False for an external agent, which starts its commands itself."""
    return not run.start.agent


def _of_commands(name: str, label: str, unit: Unit, of: Callable[[Calls], float | None]) -> Metric:
    return Metric(name, label, unit, lambda run: of(run.shell) if _sees_commands(run) else None, applies=_sees_commands)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("turns", "turns", "count", lambda run: run.turns),
        Metric("duration_ms", "duration", "ms", lambda run: run.duration_ms),
        Metric("input_tokens", "input tokens", "tokens", lambda run: run.input_tokens),
        Metric("output_tokens", "output tokens", "tokens", lambda run: run.output_tokens),
        Metric("input_per_turn", "input/turn (avg)", "average", lambda run: run.per_turn(run.input_tokens)),
        Metric("output_per_turn", "output/turn (avg)", "average", lambda run: run.per_turn(run.output_tokens)),
        Metric("cost_usd", "cost", "usd", lambda run: run.cost_usd, applies=lambda run: run.cost_usd is not None),
        Metric("tool_calls", "tool calls", "count", lambda run: run.tools.count),
        Metric("tool_success", "tool success rate", "percent", lambda run: run.tools.success_percent, True),
        Metric("tool_latency_ms", "avg tool latency", "ms", lambda run: run.tools.average_ms),
        _of_commands("shell_calls", "shell calls", "count", lambda shell: shell.count),
        _of_commands("shell_latency_ms", "avg shell latency", "ms", lambda shell: shell.average_ms),
        Metric("file_transfers", "file transfers", "count", lambda run: run.transfers.count, applies=_has_transfers),
        Metric("transferred_bytes", "transferred", "bytes", lambda run: run.transferred_bytes, applies=_has_transfers),
        Metric("denials", "denials", "count", lambda run: run.denials, applies=lambda run: bool(run.destinations)),
    )
}
