"""OpenAI's Chat Completions API, which Gemini, OpenRouter, DeepSeek, Mistral and local servers also speak."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from murmur.drivers.api import Json, StreamError, bearer, flat_schema, output_count, token_count
from murmur.drivers.attachments import attach, blocks_for, other_fields
from murmur.drivers.deltas import join_pieces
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

_INTERRUPTED = re.compile(r"insufficient_system_resource|abort(ed)?|error|.*malformed_function_call")
_AT_THE_LIMIT = ("length", "model_length", "max_tokens")
# All other fields of a reply go back. These are read here, or describe the stream and are refused in a request.
_NOT_ATTACHED = (
    "annotations", "audio", "channel", "content", "function_call", "index", "refusal", "role", "token_id",
    "tool_call_id", "tool_calls", "type",
)  # fmt: skip
# Gemini refuses a call with no signature. Google documents this one for calls that the model did not make itself.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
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
            "messages": [*system, *(self._message(message, settings) for message in messages)],
        }
        if prefix.tools:
            functions = [tool.to_json() | {"parameters": flat_schema(tool.parameters)} for tool in prefix.tools]
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        return body

    def assembler(self) -> "_Assembler":
        return _Assembler(self.provider)

    def is_bound(self, model: str, block: Opaque) -> bool:
        """Only Claude's are. Where a gateway's name for the model hides that, the attachment's form shows it."""
        match block.data:
            case {"thinking_blocks": _}:
                return True
            case {"reasoning_details": [{"format": str(form)}, *_]}:
                return form.startswith("anthropic") or "claude" in model
        return "claude" in model

    def _max_tokens_field(self, settings: ModelSettings) -> str:
        """The name of the field that limits a reply's tokens.

        OpenAI's reasoning models refuse the old name, and Ollama ignores the new one.
        """
        at_openai = _host(settings).endswith((".openai.com", ".azure.com")) or _OWN_MODEL.match(settings.model)
        return "max_completion_tokens" if at_openai else "max_tokens"

    def _message(self, message: Message, settings: ModelSettings) -> Json:
        wire: Json = {}
        for block, fields in blocks_for(self.provider, message):
            if isinstance(block, Opaque):
                wire |= block.data
            elif isinstance(block, Call):
                wire.setdefault("tool_calls", []).append(_tool_call(block, fields))
        if message.calls and not message.origin and _is_gemini(settings):
            wire["tool_calls"][0] |= _UNSIGNED
        if message.role == "tool":
            wire["tool_call_id"] = message.tool_call_id
        content = [*wire["content"], *_parts(message.text)] if "content" in wire else message.text
        return {"role": message.role} | wire | {"content": content}


class DeepSeekApi(OpenAiApi):
    """The `Api` for DeepSeek's variant of Chat Completions."""

    provider = "deepseek"
    version = ""

    def _max_tokens_field(self, settings: ModelSettings) -> str:
        return "max_tokens"

    def _message(self, message: Message, settings: ModelSettings) -> Json:
        # With tools, an assistant message that lacks this field is refused, even if there was no reasoning.
        required = {"reasoning_content": ""} if message.role == "assistant" else {}
        return required | super()._message(message, settings)


def _host(settings: ModelSettings) -> str:
    return urlsplit(settings.endpoint).hostname or ""


def _is_gemini(settings: ModelSettings) -> bool:
    at_google = _host(settings).endswith(".googleapis.com") and "gemini" in settings.model
    return at_google or settings.model.removeprefix("models/").startswith("gemini-")


def _tool_call(call: Call, fields: Json) -> Json:
    function = {"name": tool_name(call.name), "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return fields | {"id": call.id, "type": "function", "function": fields.get("function", {}) | function}


def _parts(content: object) -> list[Json]:
    """A delta's content as a list of parts, which is how some servers send it."""
    pieces = content if isinstance(content, list) else [content]
    return [piece if isinstance(piece, dict) else {"type": "text", "text": piece} for piece in pieces if piece]


def _stream_error(error: object) -> StreamError:
    """The error for a failure that a stream reports. It is transient unless the request is at fault.

    OpenAI says that it is by `type`; vLLM and llama.cpp, by an HTTP status in `code`.
    """
    details = error if isinstance(error, dict) else {"message": error}
    is_permanent = details.get("type") in ("invalid_request_error", "insufficient_quota") or (
        details.get("code") in range(400, 500) and details["code"] not in (408, 409, 429)
    )
    return StreamError(str(details.get("message", error)), transient=not is_permanent, details=error)


@dataclass
class _PartialCall:
    """A tool call whose pieces are still arriving."""

    id: str | None = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    attached: list[Json] = field(default_factory=list)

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
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._attached: list[Json] = []
        self._calls: list[_PartialCall] = []
        self._call_at: dict[object, _PartialCall] = {}
        self._usage: Json = {}
        self._finish_reason: str | None = None

    def feed(self, data: str) -> Reply | None:
        if data.strip() == "[DONE]":
            return self._reply()
        self._add_chunk(json.loads(data))
        return None

    def whole(self, response: Json) -> Reply:
        self._add_chunk(response)
        message = response["choices"][0]["message"]
        calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or [])]
        self._add_delta(message | {"tool_calls": calls})
        return self._reply()

    def _add_chunk(self, chunk: Json | list[Json]) -> None:
        if isinstance(chunk, list):  # as Gemini's errors are
            chunk = chunk[0]
        if error := chunk.get("error"):
            raise _stream_error(error)
        self._usage = chunk.get("usage") or self._usage
        for choice in (chunk.get("choices") or [])[:1]:
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._add_delta(choice.get("delta") or {})

    def _add_delta(self, delta: Json) -> None:
        attached = other_fields(delta, _NOT_ATTACHED)
        if delta.get("reasoning_content") == "":  # DeepSeek's and Kimi's models want even that back
            attached["reasoning_content"] = ""
        for part in _parts(delta.get("content")):
            if part.get("type", "text") in ("text", "output_text"):
                self._text.append(part.get("text") or "")
            elif part["type"] == "refusal":
                self._refusal.append(part["refusal"])
            else:
                attached.setdefault("content", []).append(part)
        self._refusal.append(delta.get("refusal") or "")
        if attached:
            self._attached.append(attached)
        for piece in delta.get("tool_calls") or []:
            self._extend_call(piece)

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
        inner = {"function": other_fields(function, ("name", "arguments"))}
        if attached := other_fields(piece | inner, ("index", "id", "type")):
            call.attached.append(attached)

    def _reply(self) -> Reply:
        if self._finish_reason is None:
            raise StreamError("it ended with no finish reason", transient=True)
        reason = self._finish_reason.lower()
        if (is_transient := bool(_INTERRUPTED.fullmatch(reason))) or reason.startswith("content_filter"):
            raise StreamError(f"the model stopped with {self._finish_reason}", transient=is_transient)
        return self.so_far()

    def so_far(self) -> Reply:
        content: list[Block] = [Opaque(self._provider, join_pieces(self._attached))] if self._attached else []
        if text := "".join(self._text) or "".join(self._refusal):
            content.append(Text(text))
        for call in self._calls:
            content += attach(self._provider, call.parse(), join_pieces(call.attached) or {})
        return make_reply(content, self._counts(), cut_short=(self._finish_reason or "").lower() in _AT_THE_LIMIT)

    def _counts(self) -> Usage:
        details = self._usage.get("prompt_tokens_details") or {}
        hits = token_count(self._usage, "prompt_cache_hit_tokens")
        return Usage(
            input=token_count(self._usage, "prompt_tokens"),
            output=output_count(self._usage, "prompt_tokens", "completion_tokens"),
            cached=token_count(details, "cached_tokens") if hits is None else hits,
            cache_write=token_count(details, "cache_write_tokens"),
        )
