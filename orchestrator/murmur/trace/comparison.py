"""Two sessions side by side: their figures, and where their requests stopped agreeing."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import groupby, zip_longest
from typing import Literal

from murmur.trace import events
from murmur.trace.metrics import METRICS, Metric
from murmur.trace.summary import Summary, is_hashed

Side = Literal["A", "B"]

_NO_TOOLS = hashlib.sha256(b"[]").hexdigest()


@dataclass(frozen=True)
class Change:
    """One metric's value in run A and in run B."""

    metric: Metric
    a: float | None
    b: float | None

    @classmethod
    def of(cls, metric: Metric, a: Summary, b: Summary) -> "Change":
        return cls(metric, metric.of(a), metric.of(b))

    @property
    def delta(self) -> float | None:
        return None if self.a is None or self.b is None else round(self.b - self.a, 9)

    @property
    def better(self) -> Side | None:
        """The run that did better. None when a value is missing, or the difference is too small to print."""
        if self.delta is None or abs(self.delta) < (0.00005 if self.metric.unit == "usd" else 0.05):
            return None
        return "B" if (self.delta > 0) == self.metric.higher_is_better else "A"


@dataclass(frozen=True)
class Hashes:
    """The hash of one part of a request, in run A and in run B."""

    a: str | None
    b: str | None


@dataclass(frozen=True)
class TurnPair:
    """How the requests of one turn compare between the two runs."""

    task: int  # from 1, since turn numbers start again in each task
    turn: int
    only_in: Side | None = None
    shared_messages: int = 0  # so also the index of the first that differs
    differing: Hashes | None = None  # a hash is LOST if its run's trace lacks the line that had it


def changes(a: Summary, b: Summary) -> list[Change]:
    return [Change.of(metric, a, b) for metric in METRICS.values() if metric.applies(a) or metric.applies(b)]


def first_turn_hashes(a: Summary, b: Summary) -> tuple[Hashes, Hashes]:
    """The hashes of the system prompt and of the tool schemas in each run's first turn. Both must have hashes."""
    first_a, first_b = _first_turn(a), _first_turn(b)
    return Hashes(first_a.system_sha, first_b.system_sha), Hashes(first_a.tools_sha, first_b.tools_sha)


def turn_pairs(a: Summary, b: Summary) -> Iterator[TurnPair]:
    """Pairs the turns of two runs by task and turn number, and compares the messages of each pair."""
    for (task, turn), group in groupby(merge(_requests(a, "A"), _requests(b, "B")), key=lambda each: each[0]):
        sides = {side: messages for _, side, messages in group}
        if len(sides) == 1:
            yield TurnPair(task, turn, only_in=next(iter(sides)))
            continue
        shared = _shared_prefix(sides["A"], sides["B"])
        rest = zip_longest(sides["A"][shared:], sides["B"][shared:])
        yield TurnPair(task, turn, None, shared, next((Hashes(*pair) for pair in rest), None))


def _first_turn(run: Summary) -> events.Inference:
    """The turn that starts the work. An external agent may first make a request with no tools, as for a title."""
    turns = filter(is_hashed, run.trace.only(events.Inference))
    first = next(turns)
    if run.start.agent and first.tools_sha == _NO_TOOLS:
        return next((turn for turn in turns if turn.tools_sha != _NO_TOOLS), first)
    return first


def _shared_prefix(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    """The number of leading hashes that are known to be the same in both."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((index for index, (x, y) in pairs if x != y or x == events.LOST), min(len(a), len(b)))


def _requests(run: Summary, side: Side) -> Iterator[tuple[tuple[int, int], Side, tuple[str, ...]]]:
    """Each turn's task and turn number, in rising order, with the hashes of its messages."""
    task, previous = 0, None
    for turn in filter(is_hashed, run.trace.only(events.Inference)):
        if not previous or turn.task_id != previous.task_id or (turn.turn or 0) <= (previous.turn or 0):
            task += 1
        previous = turn
        yield (task, turn.turn or 0), side, turn.message_shas or ()
