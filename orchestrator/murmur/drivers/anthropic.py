"""Anthropic's Messages API."""

import json
from collections import defaultdict
from collections.abc import Sequence

from murmur.drivers.api import Json, StreamError, flat_schema, token_count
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

PROVIDER = "anthropic"
API_VERSION = "2026-10-21"

_CACHE = {"cache_control": {"type": "ephemeral"}}
_TRANSIENT = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")
_KNOWN_BLOCKS = ("text", "tool_use", "thinking")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicApi:
    """The `Api` for Anthropic's models."""

    route = "/messages"
    version = "/v1"

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"anthropic-version": API_VERSION} | ({"x-api-key": api_key} if api_key else {})

    def request(self, settings: ModelSettings, prefix: PromptPrefix, messages: Sequence[Message]) -> Json:
        body: Json = {
            "model": settings.model,
            "max_tokens": settings.max_tokens,
            "stream": True,
            "messages": _turns(messages),
        }
        if prefix.system.strip():
            body["system"] = [{"type": "text", "text": prefix.system} | _CACHE]
        if prefix.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": flat_schema(tool.parameters)}
                for tool in prefix.tools
            ]
        return body

    def assembler(self) -> "_Assembler":
        return _Assembler()

    def is_bound(self, model: str, block: Opaque) -> bool:
        return _is_thinking(block.data)


def _turns(messages: Sequence[Message]) -> list[Json]:
    """The messages in Anthropic's form, with cache marks.

    Neighbours with one role are joined, since the results of one reply's calls must share a user message.
    """
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if blocks := _blocks(message):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    # The newest mark writes the cache. The one before it is where the last request wrote, which the
    # provider would not find by itself behind a reply with many calls.
    for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
        turn["content"][-1] |= _CACHE
    return turns


def _blocks(message: Message) -> list[Json]:
    if message.role == "tool":
        result = {"tool_use_id": message.tool_call_id, "content": message.text, "is_error": message.is_error}
        return [{"type": "tool_result"} | result]
    blocks: list[Json] = []
    for block, fields in blocks_for(PROVIDER, message):
        match block:
            case Text(text) if text.strip():  # a blank block is refused
                blocks.append(fields | {"type": "text", "text": text})
            case Call():
                use: Json = {"type": "tool_use", "id": block.id, "name": tool_name(block.name)}
                blocks.append(fields | use | {"input": block.arguments})
            case Opaque():
                blocks.append(block.data)
    while blocks and _is_thinking(blocks[-1]):  # a message that ends in thinking is refused
        blocks.pop()
    return blocks


def _is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def _is_unsigned(block: Block) -> bool:
    return isinstance(block, Opaque) and block.data.get("type") == "thinking" and not block.data.get("signature")


def _stream_error(error: Json) -> StreamError:
    return StreamError(str(error.get("message")), transient=error.get("type") in _TRANSIENT, details=error)


class _Assembler:
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._usage: Json = {}
        self._stop_reason: str | None = None
        self._explanation: str | None = None

    def feed(self, data: str) -> Reply | None:
        event = json.loads(data)
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if name := _DELTA_FIELDS.get(event["delta"]["type"]):
                self._pieces[event["index"]][name].append(event["delta"][name])
            case "content_block_delta" if self._blocks.get(event["index"], {}).get("type") not in _KNOWN_BLOCKS:
                for name, piece in other_fields(event["delta"], ("type",)).items():
                    if isinstance(piece, str):
                        self._pieces[event["index"]][name].append(piece)
            case "message_delta":
                self._stop(event["delta"])
                self._count(event.get("usage"))
            case "message_stop":
                return self._reply()
            case "error":
                raise _stream_error(event["error"])
        return None

    def whole(self, response: Json) -> Reply:
        if error := response.get("error"):
            raise _stream_error(error)
        self._blocks = dict(enumerate(response["content"]))
        self._stop(response)
        self._count(response.get("usage"))
        return self._reply()

    def _stop(self, ending: Json) -> None:
        self._stop_reason = ending.get("stop_reason") or self._stop_reason
        self._explanation = (ending.get("stop_details") or {}).get("explanation")

    def _count(self, usage: Json | None) -> None:
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}

    def _reply(self) -> Reply:
        if self._stop_reason is None:
            raise StreamError("it ended with no stop reason", transient=True)
        if self._stop_reason not in ("end_turn", "tool_use", "stop_sequence", "max_tokens"):
            why = f": {self._explanation}" if self._explanation else ""
            raise StreamError(f"the model stopped with {self._stop_reason}{why}", transient=False)
        return self.so_far()

    def so_far(self) -> Reply:
        fresh = token_count(self._usage, "input_tokens")
        cached = token_count(self._usage, "cache_read_input_tokens")
        written = token_count(self._usage, "cache_creation_input_tokens")
        whole = None if fresh is None else fresh + (cached or 0) + (written or 0)
        # Until its end, a stream counts one token of output.
        usage = Usage(whole, token_count(self._usage, "output_tokens") if self._stop_reason else None, cached, written)
        content = [block for index in sorted(self._blocks) for block in self._finished(index)]
        cut_short = self._stop_reason == "max_tokens"
        if cut_short:  # thinking that was cut off has no signature, and would be refused if it went back
            content = [block for block in content if not _is_unsigned(block)]
        return make_reply(content, usage, cut_short=cut_short)

    def _finished(self, index: int) -> list[Block]:
        block = dict(self._blocks[index])
        for name, pieces in self._pieces[index].items():
            block[name] = (block.get(name) or "") + "".join(pieces)
        arguments = block.pop("partial_json", None)
        if block["type"] == "text":
            return attach(PROVIDER, Text(str(block["text"])), other_fields(block, ("type", "text")))
        if block["type"] == "tool_use":
            call = parse_call(block.get("id"), block["name"], arguments or json.dumps(block.get("input") or {}))
            return attach(PROVIDER, call, other_fields(block, ("type", "id", "name", "input")))
        if arguments:  # of a tool that the provider runs itself
            block["input"] = parse_call(block.get("id"), block.get("name"), arguments).arguments
        return [Opaque(PROVIDER, block)]
