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
    """Records the turns of one task. It remembers the last request, so each message is hashed only once."""

    def __init__(self, task: TaskScope, prices: Pricing | None) -> None:
        self.latest: Scope = task  # the scope of the last turn, once there is one
        self._task = task
        self._recorder = task.recorder
        self._prices = prices
        self._stored: set[str] = set()
        self._sent = SentMessages()

    def record(
        self,
        prefix: PromptPrefix,
        messages: Sequence[Message],
        reply: Reply,
        seconds: float,
        model: str | None = None,
        *,
        interrupted: bool = False,
    ) -> events.Inference:
        """Records one turn, and makes it the `latest` scope. `model` is the one that an external agent asked for."""
        prices = self._prices and self._prices.models.get(model or "", self._prices)
        sent = self._sent = self._sent.then(messages)
        event = replace(
            inference_event(prefix, sent, reply, seconds, prices),
            model=model and shorten(model, PREVIEW_CHARACTERS),
            interrupted=interrupted,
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
        texts = (call.input, call.arguments.get("command"), call.arguments.get("cmd"))
        text = next((each for each in texts if isinstance(each, str)), None) or compact_json(call.input).decode()
        return f"{call.name}: {shorten(self._recorder.secrets.mask_command(text), PREVIEW_CHARACTERS)}"


def call_event(turn: Scope, call: Call, result: Message, seconds: float) -> events.ToolCall:
    return events.ToolCall(
        tool_name=call.name,
        tool_call_id=call.id,
        input=call.input,
        input_bytes=len(compact_json(call.input)),
        output_bytes=len(result.text.encode(errors="replace")),
        duration_ms=round(seconds * 1000),
        status="error" if result.is_error else "ok",
        output=result.text if turn.recorder.capture == "content" else None,
    )
