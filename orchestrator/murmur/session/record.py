"""Writes what happens in a session as trace events, each under its parent, and keeps the totals."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from murmur.drivers.messages import Body, Brief, Call, Message, Reply
from murmur.manifest.inference import Pricing
from murmur.manifest.schema import Capture
from murmur.network.ledger import Sink
from murmur.secrets import Secrets
from murmur.session.outcome import Outcome
from murmur.session.spending import Spent, Tally, metered
from murmur.session.tasks import Task
from murmur.text import compact_json, shorten
from murmur.trace import events
from murmur.trace.traceparent import Traceparent
from murmur.trace.writer import TraceWriter

PREVIEW_CHARACTERS = 200

E = TypeVar("E", bound=events.Event)


class Record:
    def __init__(self, writer: TraceWriter, capture: Capture, secrets: Secrets) -> None:
        self.in_setup = False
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
        self._sent = Tally()
        self._expected: dict[str, Task] = {}
        self._ended = False
        self._prices: dict[str, Pricing] = {}
        self._task_usd = 0.0

    def set_prices(self, model: str, prices: Pricing) -> None:
        """Calls to any other model get no cost."""
        self._prices[model] = prices

    @property
    def spent(self) -> Spent:
        """By the present task."""
        counts = self._totals - self._totals_before_task
        tokens, seconds = counts["input_tokens"] + counts["output_tokens"], time.monotonic() - self._task_began
        return Spent(counts["turns"], tokens, self._task_usd, seconds, counts["reopens"])

    @property
    def task_id(self) -> str | None:
        return self._task.task_id if self._task else None

    @property
    def totals(self) -> dict[str, Any]:
        names = ("turns", "input_tokens", "output_tokens", "tool_calls", "shell_calls")
        return {f"total_{name}": self._totals[name] for name in names}

    def start_session(self, event: events.SessionStart) -> None:
        self._session = self._writer.append(event.but(format_version=events.FORMAT_VERSION), None)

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
        self._task_usd = 0.0

    @property
    def traceparent(self) -> str:
        """The header that makes a peer's task a child of the present one."""
        assert self._task
        return str(Traceparent(self._task.trace_id or "", self._task.span_id or ""))

    def a2a_send(self, event: events.A2aSend) -> None:
        theirs = {name: getattr(event, name) for name in ("peer_url", "task_id", "context_id")}
        safe: dict[str, Any] = {
            name: text and shorten(self._secrets.mask(text), PREVIEW_CHARACTERS) for name, text in theirs.items()
        }
        self.in_session(event.but(**safe))

    def inference(self, brief: Brief, messages: Sequence[Message], reply: Reply, seconds: float) -> events.Inference:
        """The next turn."""
        assert self._session
        sent = self._sent = self._sent.then(messages)
        event = self._charge(self._session.model, brief, sent, reply, seconds).but(
            turn=self.spent.turns,
            message_ids=sent.ids,
            calls=tuple(map(self._preview, reply.message.calls)) or None,
        )
        if self._capture != "none":
            bodies = [brief.system_body, brief.tools_body, *(message.body for message in sent.added), reply.body]
            system, tools, *_, response = map(self._hash, bodies)
            event = event.but(system_sha=system, tools_sha=tools, response_sha=response, message_shas=sent.shas)
        self._turn = self.in_task(event)
        self._totals.update(turns=1)
        return self._turn

    def hook_inference(
        self, hook_name: str, model: str, brief: Brief, messages: Sequence[Message], reply: Reply, seconds: float
    ) -> None:
        """It is paid for like a turn, but is not one."""
        event = self._charge(model, brief, Tally().then(messages), reply, seconds)
        self.in_task(event.but(turn=self._place()["turn"], origin=f"hook:{hook_name}", model=model))

    def tool_call(self, call: Call, result: Message, seconds: float, denied_by: str | None) -> events.ToolCall:
        event = events.ToolCall(
            tool_name=call.name,
            tool_call_id=call.id,
            input=self._secrets.mask_within(call.input),
            input_bytes=len(compact_json(call.input)),
            output_bytes=len(result.text.encode(errors="replace")),
            duration_ms=round(seconds * 1000),
            status="error" if result.is_error else "ok",
            output=result.text if self._capture == "content" else None,
            denied_by=denied_by,
        )
        self._totals.update(tool_calls=1)
        return self.in_turn(event)

    def shell(self, event: events.Shell) -> events.Shell:
        self._totals.update(shell_calls=1)
        mask = self._secrets.mask
        return self.in_turn(event.but(command=mask(event.command), binary=mask(event.binary or "")))

    def setup(self, command: events.Shell, output: str) -> events.Setup:
        facts = ("command", "exit_code", "duration_ms", "timed_out", "oom_killed")
        event = events.Setup(**{name: getattr(command, name) for name in facts})
        return self.in_turn(event.but(output=output if self._capture == "content" else None))

    def reopen(self, event: events.TaskReopened) -> None:
        self.in_task(event.but(reason=self._secrets.mask(event.reason)))
        self._totals.update(reopens=1)

    def in_session(self, event: events.Event) -> None:
        assert self._session
        self._writer.append(event, self._session.event_id)

    def in_task(self, event: E) -> E:
        assert self._task
        return self._writer.append(event.but(task_id=self._task.task_id), self._task.event_id)

    def in_turn(self, event: E) -> E:
        return self._writer.append(event.but(**self._place()), self._innermost())

    def current_sink(self) -> Sink:
        """Files events under the present turn, also when it is called after that turn."""
        parent, place = self._innermost(), self._place()
        place["in_setup"] = self.in_setup

        def sink(event: events.Network) -> None:
            self._writer.append(event.but(host=self._secrets.mask(event.host), **place), parent)

        return sink

    def end_task(self, outcome: Outcome) -> None:
        assert self._task
        task, spent = self._task, self._totals - self._totals_before_task
        self._task = self._turn = None
        self._stored.clear()
        self._sent = Tally()
        event = events.TaskEnd(
            task_id=task.task_id,
            exit_status=outcome.status,
            duration_ms=round((time.monotonic() - self._task_began) * 1000),
            turns=spent["turns"],
            input_tokens=spent["input_tokens"],
            output_tokens=spent["output_tokens"],
            tool_calls=spent["tool_calls"],
            shell_calls=spent["shell_calls"],
            reopen_count=spent["reopens"],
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
            **self.totals,
            duration_ms=round((time.monotonic() - self._began) * 1000),
            exit_status=outcome.status,
            error=self._secrets.mask_within(outcome.problem),
        )
        self._writer.append(event, self._innermost())

    def _charge(self, model: str, brief: Brief, sent: Tally, reply: Reply, seconds: float) -> events.Inference:
        event = metered(brief, sent, reply, seconds, self._prices.get(model))
        self._totals.update(input_tokens=event.input_tokens, output_tokens=event.output_tokens)
        self._task_usd += event.cost_usd or 0
        return event

    def _place(self) -> dict[str, Any]:
        return {"turn": self._turn and self._turn.turn, "task_id": self.task_id}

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
