"""Anthropic's Messages API, from a server's side."""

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
from murmur.drivers.anthropic import PROVIDER, AnthropicApi
from murmur.drivers.api import Api, Json
from murmur.drivers.attachments import blocks_for
from murmur.drivers.messages import Block, Call, Message, Opaque, Reply, Text, parse_call
from murmur.ids import new_id

_STOP_REASONS = {"tool_call": "tool_use", "end_turn": "end_turn", "max_tokens": "max_tokens"}
# For each type of block, the deltas that a client builds it from: their type, their field, and the block's field.
_DELTAS = {
    "text": [("text_delta", "text", "text")],
    "thinking": [("thinking_delta", "thinking", "thinking"), ("signature_delta", "signature", "signature")],
    "tool_use": [("input_json_delta", "partial_json", "input")],
}


class AnthropicFormat:
    """The `WireFormat` of Messages."""

    api: Api = AnthropicApi()
    conversation = "messages"

    def read_item(self, item: Json) -> Iterable[Message]:
        return _messages(item)

    def read(self, body: Json, said: list[Message]) -> ModelRequest:
        messages = [*(Message("system", (block,)) for block in content_blocks(PROVIDER, body.get("system"))), *said]
        return ModelRequest.of(
            body, (tool_schema(tool, "input_schema") for tool in objects(body.get("tools"))), messages
        )

    def with_calls(self, reply: Reply) -> Reply:
        return reply

    def whole(self, reply: Reply, body: Json) -> Json:
        usage = reply.usage
        cached, written = usage.cached or 0, usage.cache_write or 0
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body.get("model"),
            "content": [fields | _wire_block(block) for block, fields in blocks_for(PROVIDER, reply.message)],
            "stop_reason": _STOP_REASONS[reply.stop_reason],
            "stop_sequence": None,
            "usage": {
                "input_tokens": max((usage.input or 0) - cached - written, 0),
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": written,
                "output_tokens": usage.output or 0,
            },
        }

    def stream(self, reply: Reply, body: Json) -> Iterator[bytes]:
        message = self.whole(reply, body)
        yield server_event({"type": "message_start", "message": message | {"content": [], "stop_reason": None}})
        for index, block in enumerate(message["content"]):
            deltas = _DELTAS.get(block.get("type"), [])
            empty = {field: {} if field == "input" else "" for _, _, field in deltas}
            yield server_event({"type": "content_block_start", "index": index, "content_block": block | empty})
            for kind, name, field in deltas:
                delta = {"type": kind, name: arguments_text(block.get(field, ""))}
                yield server_event({"type": "content_block_delta", "index": index, "delta": delta})
            yield server_event({"type": "content_block_stop", "index": index})
        ending = {name: message[name] for name in ("stop_reason", "stop_sequence")}
        yield server_event({"type": "message_delta", "delta": ending, "usage": message["usage"]})
        yield server_event({"type": "message_stop"})


def _messages(turn: Json) -> Iterator[Message]:
    """One of Anthropic's messages as ours, in which each tool's result is a message of its own."""
    rest: list[Block] = []
    for block in content_blocks(PROVIDER, turn.get("content")):
        match block:
            case Opaque(data={"type": "tool_result"} as result):
                content = content_blocks(PROVIDER, result.get("content"))
                yield Message("tool", content, str(result.get("tool_use_id")), result.get("is_error") is True)
            case Opaque(data={"type": "tool_use"} as use):
                rest.append(parse_call(use.get("id") or "?", use.get("name"), arguments_text(use.get("input") or {})))
            case _:
                rest.append(block)
    if rest:
        yield Message(role_of(turn.get("role")), tuple(rest))


def _wire_block(block: Block) -> Json:
    match block:
        case Text():
            return block.to_json()
        case Call():
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments}
        case Opaque():
            return block.data
