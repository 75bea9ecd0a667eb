"""OpenAI's Responses API, from a server's side. A tool in a namespace is named `namespace.tool`."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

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
from murmur.drivers.attachments import attach, blocks_for, other_fields
from murmur.drivers.messages import Block, Call, Message, Opaque, Reply, Text, ToolSchema, make_reply, parse_call
from murmur.drivers.responses import PROVIDER, ResponsesApi
from murmur.ids import new_id

_USUAL_NAMESPACE = "functions"


class ResponsesFormat:
    """The `WireFormat` of Responses."""

    api: Api = ResponsesApi()
    conversation = "input"

    def read_item(self, item: Json) -> Iterable[Message]:
        return [] if item.get("type") == "additional_tools" else [_message(item)]

    def read(self, body: Json, said: list[Message]) -> ModelRequest:
        if isinstance(text := body.get("input"), str):
            said = [Message("user", content_blocks(PROVIDER, text))]
        messages = [Message("system", content_blocks(PROVIDER, body.get("instructions")))]
        for is_reply, group in groupby(said, lambda message: message.role == "assistant"):
            run = list(group)  # a reply comes back as an item for each of its blocks
            blocks = (block for each in run for block in each.content)
            messages += [Message("assistant", tuple(blocks))] if is_reply and len(run) > 1 else run
        return ModelRequest.of(body, (schema for schema, _ in _offered_tools(body)), messages)

    def with_calls(self, reply: Reply) -> Reply:
        content: list[Block] = []
        for block, fields in blocks_for(PROVIDER, reply.message):
            if isinstance(block, Call):
                block = replace(block, name=_prefix(fields.get("namespace")) + block.name)
            elif isinstance(block, Opaque) and (call := _call(block.data)):
                fields = {"item": other_fields(block.data, ("id", "input"))}
                block = call
            content += attach(PROVIDER, block, fields)
        if reply.stop_reason == "max_tokens":
            return replace(reply, message=replace(reply.message, content=tuple(content)))
        return make_reply(content, reply.usage)

    def whole(self, reply: Reply, body: Json) -> Json:
        custom = {schema.name for schema, is_custom in _offered_tools(body) if is_custom}
        given, written = reply.usage.input or 0, reply.usage.output or 0
        is_cut = reply.stop_reason == "max_tokens"
        return {
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model"),
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [_item(block, fields, custom) for block, fields in blocks_for(PROVIDER, reply.message)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": given,
                "input_tokens_details": {"cached_tokens": reply.usage.cached or 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": given + written,
            },
        }

    def stream(self, reply: Reply, body: Json) -> Iterator[bytes]:
        response = self.whole(reply, body)
        opening: Json = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        events: list[Json] = [{"type": "response.created", "response": opening}]
        for index, item in enumerate(response["output"]):
            events += [event | {"output_index": index} for event in _item_events(item)]
        events.append({"type": f"response.{response['status']}", "response": response})
        return (server_event(event | {"sequence_number": number}) for number, event in enumerate(events))


def _prefix(namespace: object) -> str:
    return f"{namespace}." if namespace and namespace != _USUAL_NAMESPACE else ""


def _offered_tools(body: Json) -> Iterator[tuple[ToolSchema, bool]]:
    """Each tool of a request, and whether it takes free text. Codex lists its tools in an item of the input."""
    holders = [body, *(item for item in objects(body.get("input")) if item.get("type") == "additional_tools")]
    for tool in (tool for holder in holders for tool in objects(holder.get("tools"))):
        is_group = tool.get("type") == "namespace"
        prefix = _prefix(tool.get("name")) if is_group else ""
        for each in objects(tool.get("tools")) if is_group else [tool]:
            yield tool_schema(each, "parameters", prefix), each.get("type") == "custom"


def _call(item: Json) -> Call | None:
    """The call in an item, if it is one that the agent carries out. The provider's own have no `call_id`."""
    kind, call_id = str(item.get("type")), item.get("call_id")
    if not kind.endswith("_call") or not call_id:
        return None
    name = _prefix(item.get("namespace")) + str(item.get("name") or kind.removesuffix("_call"))
    if kind == "custom_tool_call":
        return Call(str(call_id), name, str(item.get("input") or ""))
    return parse_call(
        call_id, name, arguments_text(item.get("arguments") or item.get("action") or item.get("operation") or "")
    )


def _message(item: Json) -> Message:
    kind = str(item.get("type") or "message")
    if kind == "message":
        return Message(role_of(item.get("role")), content_blocks(PROVIDER, item.get("content")))
    if call := _call(item):
        return Message("assistant", (call,))
    whole = (Opaque(PROVIDER, other_fields(item, ("id",))),)
    if kind.endswith("_output") and item.get("call_id"):
        content = content_blocks(PROVIDER, item["output"]) if "output" in item else whole
        return Message("tool", content, str(item["call_id"]), item.get("status") == "failed")
    return Message("assistant" if kind == "reasoning" or kind.endswith("_call") else "user", whole)


def _item(block: Block, fields: Json, custom: set[str]) -> Json:
    match block:
        case Opaque():
            return block.data
        case Text():
            part = {"type": "output_text", "text": block.text, "annotations": []}
            message = {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed"}
            return fields | message | {"content": [part]}
    if isinstance(kept := fields.get("item"), dict) and kept.get("type") != "custom_tool_call":
        return kept
    namespace, _, name = block.name.rpartition(".")
    call = {"call_id": block.id, "name": name, "status": "completed"} | ({"namespace": namespace} if namespace else {})
    if kept or block.name in custom:
        text = block.input if isinstance(block.input, str) else "".join(map(str, block.input.values()))
        return call | {"type": "custom_tool_call", "id": new_id("ctc"), "input": text}
    return fields | call | {"type": "function_call", "id": new_id("fc"), "arguments": arguments_text(block.input)}


def _item_events(item: Json) -> Iterator[Json]:
    is_message = item.get("type") == "message"
    yield {"type": "response.output_item.added", "item": item | {"content": []} if is_message else item}
    for part in item["content"] if is_message else ():
        place = {"item_id": item["id"], "content_index": 0}
        yield place | {"type": "response.content_part.added", "part": part | {"text": ""}}
        yield place | {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
    yield {"type": "response.output_item.done", "item": item}
