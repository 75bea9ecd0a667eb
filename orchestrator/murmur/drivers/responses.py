"""OpenAI's Responses API, without its stored state: each request holds the whole conversation."""

import json
from collections.abc import Iterator, Sequence

from murmur.drivers.api import Json, StreamError, bearer, flat_schema, output_count, token_count
from murmur.drivers.attachments import attach, blocks_for, other_fields
from murmur.drivers.messages import (
    Block,
    Call,
    Message,
    Opaque,
    PromptPrefix,
    Reply,
    Text,
    Usage,
    make_reply,
    parse_call,
    tool_name,
)
from murmur.manifest.model import ModelSettings

PROVIDER = "openai-responses"

_TRANSIENT = ("server_error", "server_is_overloaded", "rate_limit_exceeded", "slow_down")


class ResponsesApi:
    """The `Api` for OpenAI's Responses endpoint."""

    route = "/responses"
    version = "/v1"

    def headers(self, api_key: str | None) -> dict[str, str]:
        return bearer(api_key)

    def request(self, settings: ModelSettings, prefix: PromptPrefix, messages: Sequence[Message]) -> Json:
        body: Json = {
            "model": settings.model,
            "max_output_tokens": settings.max_tokens,
            "stream": True,
            "store": False,
            "input": [item for message in messages for item in _items(message)],
        }
        if prefix.system.strip():
            body["instructions"] = prefix.system
        if prefix.tools:
            # A strict tool, which is the default here, cannot have an optional argument.
            body["tools"] = [
                tool.to_json() | {"type": "function", "parameters": flat_schema(tool.parameters), "strict": False}
                for tool in prefix.tools
            ]
        return body

    def assembler(self) -> "_Assembler":
        return _Assembler()

    def is_bound(self, model: str, block: Opaque) -> bool:
        return "claude" in model


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.text}
        return
    for block, fields in blocks_for(PROVIDER, message):
        match block:
            case Opaque():
                yield block.data
            case Text(text):
                yield fields | {"type": "message", "role": message.role, "content": text}
            case Call():
                call = {"type": "function_call", "call_id": block.id, "name": tool_name(block.name)}
                yield fields | call | {"arguments": json.dumps(block.arguments, ensure_ascii=False)}


def _blocks(item: Json) -> list[Block]:
    """The blocks of one output item.

    A message or a call loses its id: the provider stores nothing, so the id would name nothing. Reasoning that holds no
    more than an id and a summary is left out for the same reason.
    """
    match item["type"]:
        case "message":
            text, fields = _text(item["content"]), other_fields(item, ("type", "id", "status", "role", "content"))
            return attach(PROVIDER, Text(text), fields) if text else []
        case "function_call":
            call = parse_call(item.get("call_id"), item["name"], item.get("arguments") or "")
            return attach(PROVIDER, call, other_fields(item, ("type", "id", "status", "call_id", "name", "arguments")))
        case "reasoning" if other_fields(item, ("type", "id", "status", "summary")):
            return [Opaque(PROVIDER, {"summary": []} | other_fields(item, ("status",)))]
        case "reasoning":
            return []
    return [Opaque(PROVIDER, item)]


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content if not _is_reasoning(part))


def _is_reasoning(item: Json) -> bool:
    return item.get("type") in ("reasoning", "reasoning_text")


def _stream_error(error: Json) -> StreamError:
    is_transient = error.get("code") in _TRANSIENT or error.get("type") in _TRANSIENT
    return StreamError(str(error.get("message")), transient=is_transient, details=error)


class _Assembler:
    """Builds a reply from its finished items. Each comes whole after its deltas, so those are not needed."""

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json = {}

    def feed(self, data: str) -> Reply | None:
        event = json.loads(data)
        match event.get("type"):
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as ending:
                return self.whole({"output": [], "status": ending.removeprefix("response.")} | event["response"])
            case "error":
                raise _stream_error(event.get("error") or event)
        return None

    def whole(self, response: Json) -> Reply:
        self._response = response
        if response.get("error") or response["status"] == "failed":
            raise _stream_error(response["error"])
        if response["status"] == "incomplete":
            reason = response["incomplete_details"].get("reason")
            if reason != "max_output_tokens":
                raise StreamError(f"the model stopped with {reason}", transient=False)
        return self.so_far()

    def so_far(self) -> Reply:
        response = self._response
        items = max(self._items, response.get("output") or [], key=len)  # an item that was cut may have no event
        cut_short = any(each.get("status") == "incomplete" for each in (response, *items))
        content = [block for item in items for block in _blocks(item)]
        while content and isinstance(content[-1], Opaque) and _is_reasoning(content[-1].data):
            content.pop()  # reasoning that led to nothing would be refused if it went back
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        counts = Usage(
            input=token_count(usage, "input_tokens"),
            output=output_count(usage, "input_tokens", "output_tokens"),
            cached=token_count(details, "cached_tokens"),
            cache_write=token_count(details, "cache_write_tokens"),
        )
        return make_reply(content, counts, cut_short=cut_short)
