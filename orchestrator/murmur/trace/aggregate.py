"""Statistics over many sessions, for `mur trace report`."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from murmur.errors import MurError
from murmur.trace import events
from murmur.trace.metrics import METRICS
from murmur.trace.summary import summarize

TASK_FIGURES = ("turns", "input_tokens", "output_tokens", "duration_ms")


@dataclass(frozen=True)
class Spread:
    """The mean, standard deviation and range of one metric."""

    mean: float
    stddev: float  # of a sample
    min: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.mean(values), statistics.stdev(values) if values[1:] else 0, min(values), max(values))


@dataclass(frozen=True)
class Report:
    """The statistics of a set of sessions, and of their tasks."""

    sessions: int
    skipped: int
    metrics: Mapping[str, Spread | None]  # None where no session has a value
    statuses: Mapping[str, int]  # the commonest first
    tasks: int  # of the sessions that had several
    task_metrics: Mapping[str, Spread]
    agents: Mapping[str, int]  # the sessions of each external agent, the commonest first


def aggregate(paths: Iterable[Path]) -> Report:
    """Computes the report for these traces.

    Sessions that are unfinished or broken are left out, since their totals would skew every figure.
    """
    values: dict[str, list[float]] = {name: [] for name in METRICS}
    task_values: dict[str, list[float]] = defaultdict(list)
    applying: set[str] = set()
    statuses: Counter[str] = Counter()
    agents: Counter[str] = Counter()
    skipped = 0
    for path in paths:
        try:
            run = summarize(path)
        except MurError as error:
            if error.code != "E-TRC-001":
                raise
            run = None
        if not run or not run.finished:
            skipped += 1
            continue
        statuses[run.status] += 1
        agents.update(filter(None, [run.start.agent]))
        for name, metric in METRICS.items():
            if metric.applies(run):
                applying.add(name)
            if (value := metric.of(run)) is not None:
                values[name].append(value)
        for task in run.trace.only(events.TaskEnd) if run.count(events.TaskEnd) > 1 else ():
            for name in TASK_FIGURES:
                task_values[name].append(getattr(task, name))
    if not statuses:
        hint = "`mur trace list` shows the state of each"
        raise MurError("E-TRC-001", f"no complete session to report on; {skipped} incomplete", hint)
    return Report(
        sessions=statuses.total(),
        skipped=skipped,
        metrics={name: Spread.of(each) if each else None for name, each in values.items() if name in applying},
        statuses=dict(sorted(statuses.items(), key=lambda item: (-item[1], item[0]))),
        tasks=len(task_values.get("turns", ())),
        task_metrics={name: Spread.of(each) for name, each in task_values.items()},
        agents=dict(agents.most_common()),
    )
