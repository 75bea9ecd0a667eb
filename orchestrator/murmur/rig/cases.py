"""Runs one case on a rig of its own, so that no case sees another's files, history or faults."""

import asyncio
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path

from murmur.a2a.client import Client
from murmur.a2a.peers import Peer
from murmur.errors import MurError, Notify
from murmur.ids import new_id
from murmur.rig.checks import Mismatch, mismatches
from murmur.rig.member import RunOptions, Watcher
from murmur.rig.models import Mode, Models
from murmur.rig.plan import RigPlan
from murmur.rig.result import Result
from murmur.rig.running import running
from murmur.rig.schema import Case
from murmur.tasks.task import TaskStatus
from murmur.telemetry.assembly import spans_of
from murmur.telemetry.span import Span
from murmur.trace.events import Event, Inference, TaskStart


@dataclass(frozen=True)
class Failure:
    """A check that did not hold, with its place in the rig's file and the traces that explain it."""

    place: str
    expected: str
    actual: str
    traces: Sequence[Path]


@dataclass(frozen=True)
class CaseReport:
    """How one case went: its result, the checks that failed, and any errors that kept it from running."""

    name: str
    seconds: float
    mode: Mode | None  # None if no member needed a model
    result: Result
    spans: Sequence[Span]
    failures: Sequence[Failure]
    errors: Sequence[MurError]  # with any of these, the checks were not made

    @property
    def passed(self) -> bool:
        return not self.failures and not self.errors

    def explanation(self) -> Iterator[str]:
        """Yields the lines that report each error and failure."""
        for error in self.errors:
            yield f"error[{error.code}]: {error.message}"
            if error.hint:
                yield f"  hint: {error.hint}"
        for failure in self.failures:
            yield from (failure.place, f"  expected: {failure.expected}", f"  actual:   {failure.actual}")
            yield from (f"  trace:    {_show_command(trace)}" for trace in failure.traces)


async def run_case(plan: RigPlan, case: Case, mode: Mode, notify: Notify, watch: Watcher | None = None) -> CaseReport:
    """Starts the rig, sends the case's message, stops the rig, and checks what happened."""
    began, entry = time.monotonic(), case.to or plan.first_member
    seen: dict[str, list[Event]] = {name: [] for name in plan.file.members}

    def keep(name: str, event: Event) -> None:
        # No check needs a turn's lists of messages, which together grow with the square of the turns.
        seen[name].append(replace(event, message_ids=(), message_shas=None) if isinstance(event, Inference) else event)
        if watch:
            watch(name, event)

    models = Models(plan.recording_path(case), case, mode)
    options = RunOptions(notify, keep, case.given, models.open, models.open_for_agent, is_live=models.mode == "live")
    traces: dict[str, Path] = {}
    result, failures, errors = Result(), [], models.problems
    try:
        async with running(plan, options) as rig:
            traces = {name: member.trace for name, member in rig.members.items() if member.trace}
            status = await _send(Peer(rig.addresses[entry], options.owner_token), case, traces.get(entry))
        models.save()
    except MurError as error:
        errors = [*errors, error]
    if not errors:
        asks = status.state == "input-required"
        result = Result(status.state, status.note if asks else status.answer, traces, seen)
        failures = [_to_failure(each, plan, case, result) for each in mismatches(case.expect, result, status.note)]
    return CaseReport(
        name=case.name,
        seconds=time.monotonic() - began,
        mode=models.mode if models.in_use else None,
        result=result,
        spans=[span for trace in seen.values() if _has_a_task(trace) for span in spans_of(trace, running=False)],
        failures=failures,
        errors=list({error.message: error for error in errors}.values()),
    )


async def _send(peer: Peer, case: Case, trace: Path | None) -> TaskStatus:
    try:
        async with aclosing(Client(peer)) as client, asyncio.timeout(case.timeout):
            return await client.wait(await client.send(new_id("msg"), case.message))
    except TimeoutError:
        hint = "raise the case's `timeout`" + (f", or see where it waited: {_show_command(trace)}" if trace else "")
        raise MurError("E-RIG-004", f"there was no answer within {case.timeout:g} s", hint) from None


def _to_failure(mismatch: Mismatch, plan: RigPlan, case: Case, result: Result) -> Failure:
    place = plan.document.place(("cases", plan.file.cases.index(case), "expect", *mismatch.key))
    traces = [result.traces[name] for name in mismatch.members if name in result.traces]
    return Failure(place, mismatch.expected, mismatch.actual, traces or [result.traces[case.to or plan.first_member]])


def _has_a_task(trace: Sequence[Event]) -> bool:
    return any(isinstance(event, TaskStart) for event in trace)


def _show_command(trace: Path) -> str:
    nearby = trace.relative_to(Path.cwd()) if trace.is_relative_to(Path.cwd()) else trace
    return f"mur trace show {shlex.quote(str(nearby))}"
