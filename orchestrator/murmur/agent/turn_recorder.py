"""Describes a model's turns and calls as trace events."""

from collections.abc import Sequence
from dataclasses import replace

from murmur.agent.spending import SentMessages, inference_event
from murmur.drivers.messages import Body, Call, Message, PromptPrefix, Reply
from murmur.manifest.inference import Pricing
from murmur.text import compact_json, shorten
from murmur.trace import events
from murmur.trace.recorder import Scope, TaskScope

PREVIEW_CHARACTERS = 200


class TurnRecorder:
    """Records the turns of one conversation. It remembers the last request, so each message is hashed only once."""

    def __init__(self, task: TaskScope, prices: Pricing | None) -> None:
        self.latest: Scope = task  # the scope of the last turn, once there is one
        self._task = task
        self._recorder = task.recorder
        self._prices = prices
        self._stored: set[str] = set()
        self._sent = SentMessages()

    def record(
        self, prefix: PromptPrefix, messages: Sequence[Message], reply: Reply, seconds: float
    ) -> events.Inference:
        """Records one turn, and makes it the `latest` scope."""
        sent = self._sent = self._sent.then(messages)
        event = replace(
            inference_event(prefix, sent, reply, seconds, self._prices),
            turn=self._task.spent.turns,
            message_ids=sent.ids,
            calls=tuple(map(self._preview, reply.message.calls)) or None,
        )
        if self._recorder.capture != "none":
            bodies = [prefix.system_body, prefix.tools_body, *(message.body for message in sent.added), reply.body]
            system, tools, *_, response = map(self._hash, bodies)
            event = replace(event, system_sha=system, tools_sha=tools, response_sha=response, message_shas=sent.shas)
        event = self._task.record(event)
        self.latest = self._task.within(event)
        return event

    def _hash(self, body: Body) -> str:
        """Returns a body's hash. Under `capture: content`, it also stores the body."""
        if self._recorder.capture == "content" and body.sha not in self._stored:
            self._recorder.writer.store(body.sha, body.data)
            self._stored.add(body.sha)
        return body.sha

    def _preview(self, call: Call) -> str:
        """A short line for a call. It is masked before it is cut, or the cut could leave half of a secret."""
        command = call.arguments.get("command")
        text = command if isinstance(command, str) else compact_json(call.input).decode()
        return f"{call.name}: {shorten(self._recorder.secrets.mask_command(text), PREVIEW_CHARACTERS)}"


def record_call(turn: Scope, call: Call, result: Message, seconds: float, denied_by: str | None) -> events.ToolCall:
    event = events.ToolCall(
        tool_name=call.name,
        tool_call_id=call.id,
        input=call.input,
        input_bytes=len(compact_json(call.input)),
        output_bytes=len(result.text.encode(errors="replace")),
        duration_ms=round(seconds * 1000),
        status="error" if result.is_error else "ok",
        output=result.text if turn.recorder.capture == "content" else None,
        denied_by=denied_by,
    )
    return turn.record(event)
