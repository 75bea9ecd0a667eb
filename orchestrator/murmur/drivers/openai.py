"""OpenAI's Chat Completions API, which DeepSeek, Ollama, vLLM and llama.cpp also speak."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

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

_INTERRUPTED = ("insufficient_system_resource", "aborted", "abort", "error")  # two of DeepSeek's, and two of vLLM's
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|\d\d)(?!-turbo)")
_OWN_MODEL = re.compile(r"o\d|gpt-\d|chatgpt|ft:")


class OpenAiApi:
    """The `Api` for Chat Completions, at OpenAI or at a compatible server."""

    provider = "openai"
    route = "/chat/completions"
    version = "/v1"

    def headers(self, api_key: str | None) -> dict[str, str]:
        return bearer(api_key)

    def request(self, settings: ModelSettings, prefix: PromptPrefix, messages: Sequence[Message]) -> Json:
        system_role = "developer" if _REASONING_MODEL.match(settings.model) else "system"
        system = [{"role": system_role, "content": prefix.system}] if prefix.system.strip() else []
        body: Json = {
            "model": settings.model,
            self._max_tokens_field(settings): settings.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
            "messages": [*system, *map(self._message, messages)],
        }
        if prefix.tools:
            functions = [tool.to_json() | {"parameters": flat_schema(tool.parameters)} for tool in prefix.tools]
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        return body

    def assembler(self) -> "_Assembler":
        return _Assembler(self.provider)

    def _max_tokens_field(self, settings: ModelSettings) -> str:
        """The name of the field that limits a reply's tokens.

        OpenAI's reasoning models refuse the old name, and Ollama ignores the new one.
        """
        host = urlsplit(settings.endpoint).hostname or ""
        at_openai = host.endswith((".openai.com", ".azure.com")) or _OWN_MODEL.match(settings.model)
        return "max_completion_tokens" if at_openai else "max_tokens"

    def _message(self, message: Message) -> Json:
        wire: Json = {"role": message.role, "content": message.text}
        if message.role == "tool":
            wire["tool_call_id"] = message.tool_call_id
        if message.calls:
            wire["tool_calls"] = [_tool_call(call) for call in message.calls]
        for block in message.content:
            if isinstance(block, Opaque) and block.provider == self.provider:
                wire |= block.data
        return wire


class DeepSeekApi(OpenAiApi):
    """The `Api` for DeepSeek's variant of Chat Completions."""

    provider = "deepseek"
    version = ""

    def _max_tokens_field(self, settings: ModelSettings) -> str:
        return "max_tokens"

    def _message(self, message: Message) -> Json:
        # With tools, an assistant message that lacks this field is refused, even if there was no reasoning.
        return ({"reasoning_content": ""} if message.role == "assistant" else {}) | super()._message(message)


def _tool_call(call: Call) -> Json:
    function = {"name": tool_name(call.name), "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}


def _stream_error(error: object) -> StreamError:
    """The error for a failure that a stream reports. It is transient unless the request is at fault.

    OpenAI says that it is by `type`; vLLM and llama.cpp, by an HTTP status in `code`.
    """
    details = error if isinstance(error, dict) else {"message": error}
    is_permanent = details.get("type") in ("invalid_request_error", "insufficient_quota") or (
        details.get("code") in range(400, 500) and details["code"] not in (408, 409, 429)
    )
    return StreamError(str(details.get("message", error)), transient=not is_permanent)


@dataclass
class _PartialCall:
    """A tool call whose pieces are still arriving."""

    id: str | None = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def ends_before(self, next_id: object, next_arguments: str) -> bool:
        """Whether a piece that names a tool starts another call.

        The index cannot tell: some servers give all calls one index, or none.
        """
        if next_id:
            return next_id != self.id
        return next_arguments.startswith("{") and any(self.arguments) and isinstance(self.parse().input, dict)

    def parse(self) -> Call:
        return parse_call(self.id, self.name, "".join(self.arguments))


class _Assembler:
    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._pieces: dict[str, list[str]] = defaultdict(list)
        self._calls: list[_PartialCall] = []
        self._call_at: dict[object, _PartialCall] = {}
        self._usage: Json = {}
        self._finish_reason: str | None = None

    def feed(self, data: str) -> Reply | None:
        if data.strip() == "[DONE]":
            return self._reply()
        chunk = json.loads(data)
        if error := chunk.get("error"):
            raise _stream_error(error)
        self._usage = chunk.get("usage") or self._usage
        for choice in (chunk.get("choices") or [])[:1]:
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            delta = choice.get("delta") or {}
            for name in ("content", "refusal", *_REASONING_FIELDS):
                if delta.get(name):
                    self._pieces[name].append(delta[name])
            for piece in delta.get("tool_calls") or []:
                self._extend_call(piece)
        return None

    def _extend_call(self, piece: Json) -> None:
        call = self._call_at.get(piece.get("index"))
        function = piece.get("function") or {}
        given = function.get("arguments") or ""
        arguments = given if isinstance(given, str) else json.dumps(given)
        if call is None or (function.get("name") and call.ends_before(piece.get("id"), arguments)):
            call = self._call_at[piece.get("index")] = _PartialCall(piece.get("id"))
            self._calls.append(call)
        call.name = function.get("name") or call.name
        call.arguments.append(arguments)

    def _reply(self) -> Reply:
        reason = self._finish_reason
        if reason is None:
            raise StreamError("it ended with no finish reason", transient=True)
        if reason == "content_filter" or reason in _INTERRUPTED:
            raise StreamError(f"the model stopped with {reason}", transient=reason in _INTERRUPTED)
        joined = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        content: list[Block] = []
        if reasoning := {name: joined[name] for name in _REASONING_FIELDS if name in joined}:
            content.append(Opaque(self._provider, reasoning))
        if text := joined.get("content") or joined.get("refusal"):
            content.append(Text(text))
        content += [call.parse() for call in self._calls]
        return make_reply(content, self._counts(), cut_short=reason == "length")

    def _counts(self) -> Usage:
        details = self._usage.get("prompt_tokens_details") or {}
        hits = token_count(self._usage, "prompt_cache_hit_tokens")
        return Usage(
            input=token_count(self._usage, "prompt_tokens"),
            output=token_count(self._usage, "completion_tokens"),
            cached=token_count(details, "cached_tokens") if hits is None else hits,
            cache_write=token_count(details, "cache_write_tokens"),
        )
