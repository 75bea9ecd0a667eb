"""Writes what happens in a session as a tree of events: the session, its tasks, and their turns."""

import hashlib
import os
import time
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, TypeVar

from murmur.errors import MurError
from murmur.secrets import Secrets
from murmur.text import shorten
from murmur.trace import events
from murmur.trace.traceparent import Traceparent
from murmur.trace.writer import TraceWriter

StatusName = Literal["ok", "failed", "max_turns_reached", "budget_exhausted", "reopen_budget_exhausted", "canceled"]

TITLE_CHARACTERS = 200

E = TypeVar("E", bound=events.Event)

_COUNTED = {events.ToolCall: "tool_calls", events.Shell: "shell_calls", events.TaskReopened: "reopen_count"}
_COMMAND_FIELDS: dict[type[events.Event], tuple[str, ...]] = {
    events.Shell: ("binary", "command"),
    events.ToolCall: ("input",),
    events.Check: ("command",),
    events.DoneCheck: ("command",),
}
_TOTALS = ("turns", "input_tokens", "output_tokens", "tool_calls", "shell_calls")


@dataclass(frozen=True)
class ExitStatus:
    """How a task or a session ended."""

    status: StatusName
    error: MurError | None = field(default=None, kw_only=True)

    @property
    def problem(self) -> str | None:
        return self.error.message if self.error else None


class Spent(NamedTuple):
    """What a task has used so far."""

    turns: int
    tokens: int
    usd: float
    seconds: float
    reopens: int


class Recorder:
    """The one way into a session's trace. It masks the secrets in every event, whatever its kind."""

    def __init__(self, writer: TraceWriter, capture: events.Capture, secrets: Secrets) -> None:
        self.writer = writer
        self.capture = capture
        self.secrets = secrets
        self.session = Scope(self, None)
        self.failure: MurError | None = None  # why an event was lost, if one was
        self._began = time.monotonic()

    @property
    def totals(self) -> dict[str, Any]:
        return {f"total_{name}": self.session.counts[name] for name in _TOTALS}

    def start_session(self, event: events.SessionStart) -> None:
        self.session.event_id = self.append(replace(event, format_version=events.FORMAT_VERSION), None).event_id

    def start_task(self, event: events.TaskStart, text: str = "") -> "TaskScope":
        """Gives the task a span id, and a trace id unless it has one. Its text is kept as far as `capture` says."""
        if text and self.capture != "none":
            body = self.secrets.mask(text).encode(errors="replace")
            title = shorten(" ".join(self.secrets.mask_command(text[: 1 << 16]).split()), TITLE_CHARACTERS)
            event = replace(event, title=title, text_sha=self.store(body))
        event = replace(event, trace_id=event.trace_id or os.urandom(16).hex(), span_id=os.urandom(8).hex())
        return TaskScope(self, self.session.record(event))

    def store(self, body: bytes) -> str:
        """Returns the hash of a body, which must be masked. Under `capture: content`, it also stores the body."""
        sha = hashlib.sha256(body).hexdigest()
        if self.capture == "content":
            self.writer.store(sha, body)
        return sha

    def end_session(self, exit_status: ExitStatus) -> None:
        self.session.record(
            events.SessionEnd(
                **self.totals,
                duration_ms=elapsed_ms(self._began),
                exit_status=exit_status.status,
                error=exit_status.problem,
            )
        )

    def append(self, event: E, parent_id: str | None) -> E:
        for name in _COMMAND_FIELDS.get(type(event), ()):
            if (masked := self.secrets.mask_command(value := getattr(event, name))) != value:
                event = replace(event, **{name: masked})
        if self.secrets:
            names = (each.name for each in fields(event) if each.metadata.get("masked", True))
            event = replace(event, **{name: self.secrets.mask_json(getattr(event, name)) for name in names})
        try:
            return self.writer.append(event, parent_id)
        except MurError as error:
            self.failure = self.failure or error
            raise


class Scope:
    """A place in the trace's tree. Work that runs side by side holds a scope each, so its events keep their parents."""

    def __init__(self, recorder: Recorder, event_id: str | None, outer: "Scope | None" = None, **labels: Any) -> None:
        """`labels` are the fields that its events are given: a task's id, and a turn's number."""
        self.recorder = recorder
        self.event_id = event_id
        self.labels: dict[str, Any] = (outer.labels if outer else {}) | labels
        self.counts: Counter[str] = Counter()
        self.usd = 0.0
        self._outer = outer

    def record(self, event: E) -> E:
        """Returns the event as it was written. Raises MurError if the trace cannot be written."""
        labels = {name: value for name, value in self.labels.items() if getattr(event, name, False) is None}
        event = self.recorder.append(replace(event, **labels) if labels else event, self.event_id)
        self._count(event)
        return event

    @property
    def task(self) -> "Scope":
        """The scope of the task that a turn is part of."""
        return self._outer if self._outer and "turn" in self.labels else self

    def within(self, turn: events.Inference) -> "Scope":
        """The scope of a turn that was recorded in this one."""
        return Scope(self.recorder, turn.event_id, self, turn=turn.turn)

    def _count(self, event: events.Event) -> None:
        if isinstance(event, events.Inference):
            turns = 0 if event.origin else 1  # a hook's call is paid for like a turn, but is not one
            self.counts.update(turns=turns, input_tokens=event.input_tokens, output_tokens=event.output_tokens)
            self.usd += event.cost_usd or 0
        elif name := _COUNTED.get(type(event)):
            self.counts[name] += 1
        if self._outer:
            self._outer._count(event)


class TaskScope(Scope):
    """The scope of one task, which also knows what the task has used."""

    def __init__(self, recorder: Recorder, start: events.TaskStart) -> None:
        super().__init__(recorder, start.event_id, recorder.session, task_id=start.task_id)
        self.task_id = start.task_id
        self.traceparent = str(Traceparent(start.trace_id or "", start.span_id or ""))  # makes a peer's task its child
        self.done_check: dict[str, Any] | None = None  # how that has gone so far
        self._began = time.monotonic()

    @property
    def spent(self) -> Spent:
        counts = self.counts
        tokens = counts["input_tokens"] + counts["output_tokens"]
        return Spent(counts["turns"], tokens, self.usd, time.monotonic() - self._began, counts["reopen_count"])

    def end(self, exit_status: ExitStatus) -> None:
        counts: dict[str, Any] = {name: self.counts[name] for name in (*_TOTALS, "reopen_count")}
        self.record(
            events.TaskEnd(
                task_id=self.task_id,
                exit_status=exit_status.status,
                duration_ms=elapsed_ms(self._began),
                error=exit_status.problem,
                done_check=self.done_check,
                **counts,
            )
        )


def elapsed_ms(since: float) -> int:
    """The milliseconds that have passed since a reading of `time.monotonic`."""
    return round((time.monotonic() - since) * 1000)
