"""OpenAI's Chat Completions API, from a server's side."""

import time
from collections.abc import Iterable, Iterator

from murmur.agent.gateway.formats.contract import (
    ModelRequest,
    arguments_text,
    content_blocks,
    objects,
    role_of,
    server_event,
    tool_schema,
)
from murmur.drivers.api import Api, Json
from murmur.drivers.attachments import blocks_for
from murmur.drivers.messages import Call, Message, Opaque, Reply, parse_call
from murmur.drivers.openai import OpenAiApi
from murmur.ids import new_id

PROVIDER = OpenAiApi.provider

_FINISH_REASONS = {"tool_call": "tool_calls", "end_turn": "stop", "max_tokens": "length"}


class ChatFormat:
    """The `WireFormat` of Chat Completions."""

    api: Api = OpenAiApi()
    conversation = "messages"

    def read_item(self, item: Json) -> Iterable[Message]:
        return [_message(item)]

    def read(self, body: Json, said: list[Message]) -> ModelRequest:
        tools = (tool_schema(_function(tool), "parameters") for tool in objects(body.get("tools")))
        return ModelRequest.of(body, tools, said)

    def with_calls(self, reply: Reply) -> Reply:
        return reply

    def whole(self, reply: Reply, body: Json) -> Json:
        message: Json = {}
        for block, fields in blocks_for(PROVIDER, reply.message):
            if isinstance(block, Opaque):
                message |= block.data
            elif isinstance(block, Call):
                function = {"name": block.name, "arguments": arguments_text(block.input)}
                call = fields | {"id": block.id, "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(call)
        message |= {"role": "assistant", "content": reply.message.text or None}
        given, written = reply.usage.input or 0, reply.usage.output or 0
        return {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": _FINISH_REASONS[reply.stop_reason]}],
            "usage": {
                "prompt_tokens": given,
                "prompt_tokens_details": {"cached_tokens": reply.usage.cached or 0},
                "completion_tokens": written,
                "total_tokens": given + written,
            },
        }

    def stream(self, reply: Reply, body: Json) -> Iterator[bytes]:
        chunk: Json = self.whole(reply, body) | {"object": "chat.completion.chunk"}
        (choice,), usage = chunk.pop("choices"), chunk.pop("usage")
        delta = choice.pop("message")
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        yield server_event(chunk | {"choices": [choice | {"delta": delta, "finish_reason": None}]})
        yield server_event(chunk | {"choices": [choice | {"delta": {}}]})
        if not lacks_usage(body):
            yield server_event(chunk | {"choices": [], "usage": usage})
        yield b"data: [DONE]\n\n"


def lacks_usage(body: Json) -> bool:
    """Whether a request is for a stream that would hold no count of its tokens."""
    match body:
        case {"stream_options": {"include_usage": True}}:
            return False
    return bool(body.get("stream"))


def asking_for_usage(body: Json) -> Json:
    options = body.get("stream_options")
    return body | {"stream_options": (options if isinstance(options, dict) else {}) | {"include_usage": True}}


def _function(holder: Json) -> Json:
    """The part of a tool, or of a call, that has its name."""
    return next(iter(objects([holder.get("function"), holder.get("custom")])), holder)


def _message(message: Json) -> Message:
    content = content_blocks(PROVIDER, message.get("content"))
    if message.get("role") == "tool":
        return Message("tool", content, str(message.get("tool_call_id")))
    calls = (
        parse_call(
            call.get("id") or "?", _function(call).get("name"), arguments_text(_function(call).get("arguments") or "")
        )
        for call in objects(message.get("tool_calls"))
    )
    return Message(role_of(message.get("role")), (*content, *calls))
