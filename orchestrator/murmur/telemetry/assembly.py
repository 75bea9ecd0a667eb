"""Builds spans from trace events. The same events always give the same spans, live or from a file."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from murmur.ids import id_timestamp_ms
from murmur.telemetry.attributes import Description, describe_step, describe_task
from murmur.telemetry.span import Service, Span
from murmur.trace import events
from murmur.trace.traceparent import Traceparent


@dataclass(frozen=True)
class _Step:
    description: Description
    span_id: str
    start_ms: int
    end_ms: int


@dataclass
class _Task:
    """The task whose spans are being collected.

    Until a `task_start` comes, the session itself counts as the task, since older traces have no such event.
    """

    start_ms: int
    seed: str
    event: events.TaskStart | None = None
    steps: list[_Step] = field(default_factory=list)
    sent_as: Traceparent | None = None


def spans_of(trace: Iterable[events.Event], *, running: bool) -> list[Span]:
    """Returns all the spans of a trace.

    An unfinished task has no `exit_status` while its session runs, and is `interrupted` otherwise.
    """
    assembler = Assembler()
    spans = [span for event in trace for span in assembler.add(event)]
    return spans + assembler.finish(None if running else "interrupted")


class Assembler:
    """Builds the spans of one session, from its events in order."""

    def __init__(self) -> None:
        self._session = events.SessionStart()
        self._task: _Task | None = None
        self._ended: dict[str | None, Traceparent] = {}  # by task id; None is the latest
        self._callers: dict[str, Traceparent | None] = {}
        self._now = 0
        self._count = 0

    def add(self, event: events.Event) -> list[Span]:
        """Returns the spans that this event completes: all of a task's come when it ends."""
        self._count += 1
        self._advance(event)
        seed = f"{event.session_id}/{event.event_id or self._count}"
        match event:
            case events.SessionStart():
                self._session = event
                self._task = self._task or _Task(self._now, seed)
            case events.A2aTaskReceived():
                self._callers[event.task_id] = Traceparent.parse(event.traceparent_from_caller)
            case events.A2aSend() if self._task:
                self._task.sent_as = Traceparent.parse(event.traceparent) or self._task.sent_as
            case events.TaskStart():
                abandoned = self.finish("interrupted") if self._task and self._task.event else []
                self._task = _Task(self._now, seed, event, self._task.steps if self._task else [])
                return abandoned
            case events.TaskEnd() | events.SessionEnd():
                return self.finish(event.exit_status or "unknown", event.error)
            case events.TurnEvent():
                return self._add_step(event, seed)
        return []

    def finish(self, status: str | None, error: str | None = None) -> list[Span]:
        """Ends the open task, if there is one, with this status, and returns its spans."""
        task, self._task = self._task, None
        if not task:
            return []
        event = task.event or events.TaskStart()
        ids = _valid_ids(event.trace_id, event.span_id) or task.sent_as or _ids_from_seed(task.seed)
        self._ended[event.task_id] = self._ended[None] = ids
        received = self._callers.pop(event.task_id, None)
        caller = _valid_ids(event.parent_trace_id or ids.trace_id, event.parent_span_id) or received
        description = describe_task(self._session, task.event, [step.description for step in task.steps], status, error)
        start = min([task.start_ms, *(step.start_ms for step in task.steps)])
        whole = _Step(description, ids.span_id, start, max(start, self._now))
        root = self._span(whole, ids.trace_id, caller.span_id if caller else None)
        if caller and caller.trace_id != ids.trace_id:
            root = replace(root, caller_trace_id=caller.trace_id)
        return [root, *(self._span(step, ids.trace_id, ids.span_id) for step in task.steps)]

    def _add_step(self, event: events.TurnEvent, seed: str) -> list[Span]:
        description = describe_step(event, self._session)
        if not description:
            return []
        # The duration of folded connections is a sum, which no stretch of time matches.
        length = 0 if isinstance(event, events.Network) and event.count > 1 else _duration(event)
        start = max(0, self._now - length)
        end = start if isinstance(event, events.ToolCall) and not event.has_result else self._now
        step = _Step(description, _ids_from_seed(seed).span_id, start, end)
        is_late = event.task_id and event.task_id in self._ended  # a connection may outlive its task
        if self._task and not is_late:
            self._task.steps.append(step)
        elif ids := self._ended.get(event.task_id if is_late else None):
            return [self._span(step, ids.trace_id, ids.span_id)]
        return []

    def _advance(self, event: events.Event) -> None:
        """Moves the clock to an event's time.

        In a trace with no timestamps, it starts when the session's id was made, and advances by each step's duration.
        """
        if event.timestamp is not None:
            self._now = event.timestamp
        elif not self._now and (made := id_timestamp_ms(event.session_id)):
            self._now = made
        elif isinstance(event, events.TaskEnd | events.SessionEnd) and self._task:
            self._now = max(self._now, self._task.start_ms + _duration(event))
        elif isinstance(event, events.Inference | events.ToolCall | events.SkillCall):
            self._now += _duration(event)

    def _span(self, step: _Step, trace_id: str, parent_span_id: str | None) -> Span:
        return Span(
            name=step.description.name,
            service=Service(self._session.capsule_name, self._session.capsule_version),
            trace_id=trace_id,
            span_id=step.span_id,
            parent_span_id=parent_span_id,
            start_ms=step.start_ms,
            end_ms=step.end_ms,
            attributes=step.description.attributes,
            error=step.description.error,
        )


def _duration(event: events.Event) -> int:
    return max(0, getattr(event, "duration_ms", None) or 0)


def _ids_from_seed(seed: str) -> Traceparent:
    digest = hashlib.sha256(seed.encode(errors="replace")).hexdigest()
    return Traceparent(digest[:32], digest[32:48])


def _valid_ids(trace_id: str | None, span_id: str | None) -> Traceparent | None:
    return Traceparent.parse(f"00-{trace_id}-{span_id}-01")
