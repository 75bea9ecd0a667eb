"""Writes what happens in a session as trace events, each under its parent, and keeps the totals."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from murmur.a2a.traceparent import Traceparent
from murmur.drivers.messages import Body, Brief, Call, Message, Reply
from murmur.manifest.schema import Capture
from murmur.network.ledger import Sink
from murmur.secrets import Secrets
from murmur.session.outcome import Outcome
from murmur.session.tasks import Task
from murmur.text import compact_json, shorten
from murmur.trace import events
from murmur.trace.writer import TraceWriter

BYTES_PER_TOKEN = 4  # for a provider that gives no counts
PREVIEW_CHARACTERS = 200


class Record:
    def __init__(self, writer: TraceWriter, capture: Capture, secrets: Secrets) -> None:
        self._writer = writer
        self._capture = capture
        self._secrets = secrets
        self._began = self._task_began = time.monotonic()
        self._session: events.SessionStart | None = None
        self._task: events.TaskStart | None = None
        self._turn: events.Inference | None = None
        self._totals: Counter[str] = Counter()
        self._totals_before_task: Counter[str] = Counter()
        self._stored: set[str] = set()
        self._expected: dict[str, Task] = {}
        self._ended = False

    def start_session(self, event: events.SessionStart) -> None:
        self._session = self._writer.append(replace(event, format_version=events.FORMAT_VERSION), None)

    def expect_task(self, task: Task) -> bool:
        """Promises that the trace will show this task's end, even if it never starts. False if it is too late."""
        if not self._ended:
            self._expected[task.id] = task
        return not self._ended

    def start_task(self, task: Task, *, joins_trace: bool = False) -> None:
        self._expected.pop(task.id, None)
        parent = None
        if envelope := task.envelope:
            parent = Traceparent.parse(envelope.traceparent)
            received = events.A2aTaskReceived(
                task_id=task.id,
                context_id=self._secrets.mask(task.context_id),
                message_id=self._secrets.mask(envelope.message_id),
                traceparent_from_caller=envelope.traceparent,
                caller=envelope.caller or None,
            )
            self._writer.append(received, self._innermost())
        event = events.TaskStart(
            task_id=task.id,
            context_id=self._secrets.mask(task.context_id),
            source=task.source,
            message_parts_bytes=len(task.text.encode(errors="replace")),
            trace_id=parent.trace_id if parent and joins_trace else os.urandom(16).hex(),
            span_id=os.urandom(8).hex(),
            parent_trace_id=parent.trace_id if parent else None,
            parent_span_id=parent.span_id if parent else None,
        )
        self._task = self._writer.append(event, self._innermost())
        self._task_began, self._totals_before_task = time.monotonic(), self._totals.copy()

    @property
    def traceparent(self) -> str:
        """The header that makes a peer's task a child of the present one."""
        assert self._task
        return str(Traceparent(self._task.trace_id or "", self._task.span_id or ""))

    def a2a_send(self, event: events.A2aSend) -> None:
        assert self._session
        theirs = {name: getattr(event, name) for name in ("peer_url", "task_id", "context_id")}
        safe: dict[str, Any] = {
            name: text and shorten(self._secrets.mask(text), PREVIEW_CHARACTERS) for name, text in theirs.items()
        }
        self._writer.append(replace(event, **safe), self._session.event_id)

    def inference(self, turn: int, brief: Brief, messages: Sequence[Message], reply: Reply, seconds: float) -> None:
        assert self._task
        usage, calls = reply.usage, reply.message.calls
        sent = [brief.system_body, brief.tools_body, *(message.body for message in messages)]
        event = events.Inference(
            turn=turn,
            task_id=self._task.task_id,
            input_tokens=_estimate(sent) if usage.input is None else usage.input,
            output_tokens=_estimate([reply.body]) if usage.output is None else usage.output,
            decision="tool_call" if calls else "end_turn" if reply.stop_reason == "end_turn" else "text",
            tool_name=calls[0].name if calls else None,
            input_tokens_actual=usage.input,
            output_tokens_actual=usage.output,
            cached_tokens=usage.cached,
            cache_write_tokens=usage.cache_write,
            message_ids=tuple(message.id for message in messages),
            duration_ms=round(seconds * 1000),
            attempts=reply.attempts,
            calls=tuple(map(self._preview, calls)) or None,
        )
        if self._capture != "none":
            system, tools, *rest, response = map(self._hash, [*sent, reply.body])
            event = replace(event, system_sha=system, tools_sha=tools, response_sha=response, message_shas=tuple(rest))
        self._turn = self._writer.append(event, self._task.event_id)
        self._totals.update(turns=1, input_tokens=event.input_tokens, output_tokens=event.output_tokens)

    def tool_call(self, call: Call, result: Message, seconds: float) -> None:
        event = events.ToolCall(
            tool_name=call.name,
            tool_call_id=call.id,
            input=self._secrets.mask_within(call.input),
            input_bytes=len(compact_json(call.input)),
            output_bytes=len(result.text.encode(errors="replace")),
            duration_ms=round(seconds * 1000),
            status="error" if result.is_error else "ok",
            output=result.text if self._capture == "content" else None,
        )
        self.current_sink()(event)
        self._totals.update(tool_calls=1)

    def shell(self, event: events.Shell) -> None:
        self.current_sink()(replace(event, command=self._secrets.mask(event.command)))
        self._totals.update(shell_calls=1)

    def current_sink(self) -> Sink:
        """Files events under the present turn, also when it is called after that turn."""
        parent = self._innermost()
        place: dict[str, Any] = {
            "turn": self._turn and self._turn.turn,
            "task_id": self._task and self._task.task_id,
        }

        def sink(event: events.TurnEvent) -> None:
            self._writer.append(replace(event, **place), parent)

        return sink

    def end_task(self, outcome: Outcome) -> None:
        assert self._task
        task, spent = self._task, self._totals - self._totals_before_task
        self._task = self._turn = None
        self._stored.clear()
        event = events.TaskEnd(
            task_id=task.task_id,
            exit_status=outcome.status,
            duration_ms=round((time.monotonic() - self._task_began) * 1000),
            turns=spent["turns"],
            input_tokens=spent["input_tokens"],
            output_tokens=spent["output_tokens"],
            tool_calls=spent["tool_calls"],
            shell_calls=spent["shell_calls"],
            error=self._secrets.mask_within(outcome.problem),
        )
        self._writer.append(event, task.event_id)

    def end_session(self, outcome: Outcome) -> None:
        self._ended = True
        if self._task:
            self.end_task(outcome)
        for task in list(self._expected.values()):
            self.start_task(task)
            self.end_task(Outcome("failed", error=outcome.error) if outcome.error else Outcome("canceled"))
        event = events.SessionEnd(
            total_turns=self._totals["turns"],
            total_input_tokens=self._totals["input_tokens"],
            total_output_tokens=self._totals["output_tokens"],
            total_tool_calls=self._totals["tool_calls"],
            total_shell_calls=self._totals["shell_calls"],
            duration_ms=round((time.monotonic() - self._began) * 1000),
            exit_status=outcome.status,
            error=self._secrets.mask_within(outcome.problem),
        )
        self._writer.append(event, self._innermost())

    def _innermost(self) -> str | None:
        event = self._turn or self._task or self._session
        return event.event_id if event else None

    def _hash(self, body: Body) -> str:
        if self._capture == "content" and body.sha not in self._stored:
            self._writer.store(body.sha, body.data)
            self._stored.add(body.sha)
        return body.sha

    def _preview(self, call: Call) -> str:
        command = call.arguments.get("command")
        text = command if isinstance(command, str) else compact_json(call.input).decode()
        return f"{call.name}: {shorten(self._secrets.mask(text), PREVIEW_CHARACTERS)}"


def _estimate(bodies: Sequence[Body]) -> int:
    return -(-sum(len(body.data) for body in bodies) // BYTES_PER_TOKEN)
