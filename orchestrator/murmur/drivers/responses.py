"""OpenAI's Responses API, without its stored state: each request holds the whole conversation."""

import json
from collections.abc import Iterator, Sequence

from murmur.drivers.api import Json, StreamError, bearer, flat_schema, token_count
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


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.text}
        return
    phase: Json = {}
    for block in message.content:
        match block:
            case Opaque(provider, data) if provider == PROVIDER and "phase" in data:
                phase = data
            case Opaque(provider, data) if provider == PROVIDER:
                yield data
            case Text(text):
                yield {"type": "message", "role": message.role, "content": text} | phase
                phase = {}
            case Call():
                arguments = json.dumps(block.arguments, ensure_ascii=False)
                yield {
                    "type": "function_call",
                    "call_id": block.id,
                    "name": tool_name(block.name),
                    "arguments": arguments,
                }


def _blocks(item: Json) -> Iterator[Block]:
    """The blocks of one output item.

    Its id is dropped: the provider stores nothing, so an id would name nothing. Only reasoning keeps its id, beside its
    content.
    """
    match item["type"]:
        case "reasoning" if item.get("encrypted_content"):
            yield Opaque(PROVIDER, {name: item[name] for name in ("type", "id", "summary", "encrypted_content")})
        case "message" if text := "".join(part.get("text") or part.get("refusal") or "" for part in item["content"]):
            if item.get("phase"):
                yield Opaque(PROVIDER, {"phase": item["phase"]})
            yield Text(text)
        case "function_call":
            yield parse_call(item.get("call_id"), item["name"], item["arguments"])


def _stream_error(error: Json) -> StreamError:
    is_transient = error.get("code") in _TRANSIENT or error.get("type") in _TRANSIENT
    return StreamError(str(error.get("message")), transient=is_transient)


class _Assembler:
    """Builds a reply from its finished items. Each comes whole after its deltas, so those are not needed."""

    def __init__(self) -> None:
        self._content: list[Block] = []

    def feed(self, data: str) -> Reply | None:
        event = json.loads(data)
        match event.get("type"):
            case "response.output_item.done":
                self._content += _blocks(event["item"])
            case "response.completed":
                return self._reply(event["response"], cut_short=False)
            case "response.incomplete":
                reason = event["response"]["incomplete_details"].get("reason")
                if reason != "max_output_tokens":
                    raise StreamError(f"the model stopped with {reason}", transient=False)
                return self._reply(event["response"], cut_short=True)
            case "response.failed":
                raise _stream_error(event["response"]["error"])
            case "error":
                raise _stream_error(event.get("error") or event)
        return None

    def _reply(self, response: Json, *, cut_short: bool) -> Reply:
        while self._content and isinstance(self._content[-1], Opaque):
            self._content.pop()  # reasoning that led to nothing would be refused if it went back
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        counts = Usage(
            input=token_count(usage, "input_tokens"),
            output=token_count(usage, "output_tokens"),
            cached=token_count(details, "cached_tokens"),
            cache_write=token_count(details, "cache_write_tokens"),
        )
        return make_reply(self._content, counts, cut_short=cut_short)
