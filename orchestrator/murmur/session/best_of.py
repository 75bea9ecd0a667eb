"""Several attempts at one task, all at once, and the choice of the best."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from murmur.errors import Notice
from murmur.manifest.capsule import Capsule
from murmur.session.attempt import Attempt, AttemptResult, run_attempt
from murmur.trace.events import Event
from murmur.trace.writer import Observer


class AttemptsObserver(Protocol):
    """Follows several attempts, which are numbered from 1."""

    def on_notice(self, number: int, notice: Notice) -> None: ...
    def on_event(self, number: int, event: Event) -> None: ...
    def on_result(self, number: int, result: AttemptResult) -> None: ...


async def run_attempts(
    capsule: Capsule, attempt: Attempt, count: int, observer: AttemptsObserver, stop: asyncio.Event
) -> list[AttemptResult]:
    """Runs the attempt `count` times. Raises MurError if the capsule cannot be launched at all.

    Each begins once the one before has its session. So an image is built or pulled only once, a stop need not wait for
    launches that are queued on the event loop, and the sessions' ids are in the order of their numbers.
    """

    async def run(number: int, has_launched: asyncio.Event) -> AttemptResult:
        observers: list[Observer] = [partial(observer.on_event, number), lambda _: has_launched.set()]
        notify = partial(observer.on_notice, number)
        try:
            result = await run_attempt(capsule, replace(attempt, number=number), notify, observers, stop)
        finally:
            has_launched.set()
        if result.session_id:
            observer.on_result(number, result)
        return result

    runs: list[asyncio.Task[AttemptResult]] = []
    async with asyncio.TaskGroup() as group:
        for number in range(1, count + 1):
            runs.append(group.create_task(run(number, has_launched := asyncio.Event())))
            await has_launched.wait()
            if runs[0].done() and not runs[0].result().session_id:
                break
    results = [each.result() for each in runs]
    if results[0].error and not results[0].session_id:
        raise results[0].error
    return results


class Rank(NamedTuple):
    """Orders the attempts that passed. The lowest is the best, and each field breaks a tie in those before it."""

    ended_early: bool
    changed_nothing: bool
    lines: int
    cost: tuple[float, int]  # dollars, then tokens
    seconds: float

    @classmethod
    def of(cls, result: AttemptResult) -> "Rank":
        files, added, removed = result.lines or (0, 0, 0)
        cost = result.cost_usd or 0, result.tokens
        return cls(result.status != "ok", not files, added + removed, cost, result.seconds)


def best(results: Sequence[AttemptResult]) -> AttemptResult | None:
    """Of those that passed, the one with the lowest rank."""
    return min((result for result in results if result.passed), key=Rank.of, default=None)


def deciding_field(winner: AttemptResult, second: AttemptResult) -> str | None:
    """The field of `Rank` that puts one attempt before another, or None if they are level."""
    fields = zip(Rank._fields, Rank.of(winner), Rank.of(second), strict=True)
    return next((name for name, ours, theirs in fields if ours != theirs), None)
