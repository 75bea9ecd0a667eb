"""Anthropic's Messages API."""

import hashlib
import json
import re
from itertools import accumulate, count

from tests.support.providers.replies import Raw, arguments_of, fragments, sse
from tests.support.providers.server import Provider, RefusedError, require, require_fields, tokens_in

VERSIONS = ("2026-10-21", "2023-06-01")
SHORTEST_CACHED_TOKENS = 1024
CACHE_LOOKBACK_BLOCKS = 20
MODELS_PER_PAGE = 2
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
REQUEST_FIELDS = (
    "cache_control", "container", "diagnostics", "inference_geo", "metadata", "output_config", "service_tier", "speed",
    "stop_sequences", "stream", "system", "thinking", "tool_choice", "tools", "user_profile_id", "workspace_id",
)  # fmt: skip
COUNTING_FIELDS = ("cache_control", "output_config", "speed", "system", "thinking", "tool_choice", "tools")
TOOL_FIELDS = ("description", "cache_control", "defer_loading", "eager_input_streaming", "strict")
# Each beta, and the field that it opens: the request's, or a system message's.
BETAS = {
    "advanced-tool-use-2025-11-20": None,
    "claude-code-20250219": None,
    "context-1m-2025-08-07": None,
    "context-management-2025-06-27": "context_management",
    "effort-2025-11-24": None,
    "fallback-credit-2026-06-01": None,
    "interleaved-thinking-2025-05-14": None,
    "mid-conversation-output-config-2026-07-01": "messages.output_config",
    "mid-conversation-system-clear-at-2026-08-21": "messages.clear_at",
    "mid-conversation-tool-changes-2026-07-01": None,
    "per-turn-control-2026-07-01": "messages.output_config",
    "redact-thinking-2026-02-12": None,
    "structured-outputs-2025-11-13": None,
    "structured-outputs-2025-12-15": None,
    "thinking-display-updates-2026-08-18": None,
    "thinking-token-count-2026-05-13": None,
    "token-counting-2024-11-01": None,
}
BLOCK_FIELDS = {  # required, optional
    "text": (("type", "text"), ("cache_control", "citations")),
    "tool_use": (("type", "id", "name", "input"), ("cache_control", "caller", "toolset_name")),
    "tool_result": (("type", "tool_use_id"), ("content", "is_error", "cache_control")),
    "thinking": (("type", "thinking", "signature"), ()),
    "redacted_thinking": (("type", "data"), ()),
}
BLOCKS_OF = {
    "user": ("text", "tool_result"),
    "assistant": ("text", "tool_use", "thinking", "redacted_thinking"),
    "system": ("text",),
}


class Anthropic(Provider):
    driver = "murmur-driver-anthropic"
    models = ("claude-sonnet-5", "claude-sonnet-5-6", "claude-opus-5", "claude-opus-5-6", "claude-haiku-4-5")
    route = "/messages"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.counted = []  # each request to count tokens
        self._cache = set()
        self._numbers = count(1)

    def respond(self, method, request):
        if (method, request.path) != ("POST", "/v1/messages/count_tokens"):
            return super().respond(method, request)
        self.counted.append(request)
        try:
            self.check_headers(request.headers)
            require_fields(request.body, "body", ("model", "messages"), (*COUNTING_FIELDS, "context_management"))
            self.check(request.body | {"max_tokens": 1})
            self.check_betas(request)
        except RefusedError as refused:
            self.refusals.append(str(refused))
            return self._fail(refused.failure, request)
        return Raw.of_json({"input_tokens": sum(tokens_in(_unmarked(block)) for block in _prompt(request.body))})

    def check_betas(self, request):
        asked = {name.strip() for name in request.headers.get("anthropic-beta", "").split(",")} - {""}
        require(
            asked <= set(BETAS), f"Unexpected value(s) {sorted(asked - set(BETAS))} for the `anthropic-beta` header"
        )
        used = {*request.body, *(f"messages.{name}" for message in request.body["messages"] for name in message)}
        closed = used & set(BETAS.values()) - {BETAS[name] for name in asked}
        require(not closed, f"{', '.join(sorted(closed))}: extra inputs are not permitted")

    def check_headers(self, headers):
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        require(key, "x-api-key header is required", 401)
        require(key == self.key, "invalid x-api-key", 401)
        require(headers.get("anthropic-version") in VERSIONS, "anthropic-version: a known version is required")

    def list_models(self, query):
        start = self.models.index(query["after_id"]) + 1 if "after_id" in query else 0
        names = self.models[start : start + MODELS_PER_PAGE]
        facts = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
        data = [{"id": name, "display_name": name} | facts for name in names]
        return {"data": data, "has_more": names[-1] != self.models[-1], "first_id": names[0], "last_id": names[-1]}

    def check(self, body):
        require_fields(body, "body", ("model", "max_tokens", "messages"), (*REQUEST_FIELDS, "context_management"))
        require(body["model"] in self.models, f"model: {body['model']}", 404)
        require(type(body["max_tokens"]) is int and body["max_tokens"] > 0, "max_tokens: must be a positive integer")
        require(body["messages"], "messages: at least one message is required")
        for tool in body.get("tools", []):
            require_fields(tool, "tools", ("name", "input_schema"), TOOL_FIELDS)
            require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools.name: does not match the pattern")
            require(tool["input_schema"].get("type") == "object", "tools.input_schema.type: must be 'object'")
            combining = {"oneOf", "anyOf", "allOf"} & set(tool["input_schema"])
            require(not combining, f"tools.input_schema: {combining} is not supported at the top level")
        for block in _blocks(body.get("system", [])):
            _check_block(block, "system", ("text",))
        _check_messages(body["messages"])

        prompt = _prompt(body)
        marks = sum("cache_control" in each for each in [body, *prompt])
        require(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
        earlier = _prompt(body | {"messages": []})
        for message in body["messages"]:
            for block in _blocks(message["content"]):
                if block["type"] in ("thinking", "redacted_thinking"):
                    seal = block.get("signature", block.get("data"))
                    require(seal == _seal(earlier, block.get("thinking")), "Invalid `signature` in `thinking` block")
            earlier += _blocks(message["content"])

    def whole(self, answer, body):
        content = []
        if answer.reasoning is not None:
            prompt = _prompt(body)
            content.append(
                {"type": "thinking", "thinking": answer.reasoning, "signature": _seal(prompt, answer.reasoning)}
            )
            content.append({"type": "redacted_thinking", "data": _seal(prompt, None)})
        if answer.text:
            content.append({"type": "text", "text": answer.text})
        for call in answer.tool_calls:
            use = {"type": "tool_use", "id": f"toolu_{next(self._numbers):04}", "name": call["name"]}
            content.append(use | {"input": call.get("input", {}), "caller": {"type": "direct"}})
        self.usages.append(self._count(body) | {"output_tokens": tokens_in(content) + 1})
        return {
            "id": f"msg_{next(self._numbers):04}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": answer.stop or ("tool_use" if answer.tool_calls else "end_turn"),
            "stop_sequence": None,
            "usage": self.usages[-1],
        }

    def events(self, answer, body):
        message = self.whole(answer, body)
        opening = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        for index, block in enumerate(message["content"]):
            start, deltas = _streamed(block)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        if answer.stop == "refusal":
            delta["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": "It could do harm."}
        usage = {"input_tokens": None, "output_tokens": message["usage"]["output_tokens"]}
        events += [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
        return [sse(event, event["type"]) for event in events]

    def error(self, failure):
        error = {"type": ERROR_TYPES.get(failure.status, "api_error"), "message": failure.message}
        details = {"details": {"error_code": failure.kind}} if failure.kind else {}
        return {"type": "error", "error": error | details, "request_id": "req_0001"}

    def error_event(self, failure):
        return sse(self.error(failure), "error")

    def _count(self, body):
        """Only a mark writes the cache, and a read looks only a little way back from a mark."""
        prompt = _prompt(body)
        totals = list(accumulate(tokens_in(_unmarked(block)) for block in prompt))
        marks = [at for at, block in enumerate(prompt) if "cache_control" in block]
        marks = [
            at for at in marks + [len(prompt) - 1] * ("cache_control" in body) if totals[at] >= SHORTEST_CACHED_TOKENS
        ]
        within_reach = {at for mark in marks for at in range(max(mark - CACHE_LOOKBACK_BLOCKS, 0), mark + 1)}
        read = max((totals[at] for at in within_reach if _seal(prompt[: at + 1], None) in self._cache), default=0)
        written = max((totals[at] for at in marks), default=0) - read
        self._cache |= {_seal(prompt[: at + 1], None) for at in marks}
        fresh = totals[-1] - read - written
        return {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _prompt(body):
    """Every block, in the order in which the model reads them."""
    said = [block for message in body["messages"] for block in _blocks(message["content"])]
    return [*body.get("tools", []), *_blocks(body.get("system", [])), *said]


def _unmarked(block):
    return {name: value for name, value in block.items() if name != "cache_control" and value is not None}


def _seal(earlier, thinking):
    """A signature holds for one text, after one exact conversation."""
    return hashlib.sha256(json.dumps([list(map(_unmarked, earlier)), thinking], sort_keys=True).encode()).hexdigest()


def _check_block(block, place, kinds):
    require(block.get("type") in kinds, f"{place}: a block of type {block.get('type')} is not allowed here")
    require_fields(block, place, *BLOCK_FIELDS[block["type"]])
    require(block.get("cache_control", {"type": "ephemeral"}).get("type") == "ephemeral", f"{place}: bad cache_control")
    if block["type"] == "text":
        require(block["text"].strip(), f"{place}: text content blocks must contain non-whitespace text")
    if block["type"] == "tool_use":
        require(isinstance(block["input"], dict), f"{place}.tool_use.input: must be a dictionary")
        require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), f"{place}.tool_use.id: does not match the pattern")
    if block.get("is_error"):
        require(block.get("content"), f"{place}.tool_result: content cannot be empty if `is_error` is true")


def _check_messages(messages):
    awaited, used = [], []
    for index, message in enumerate(messages):
        place = f"messages.{index}"
        is_system = message.get("role") == "system"
        require_fields(message, place, ("role", "content"), ("clear_at", "output_config") if is_system else ())
        require(not is_system or index, f"{place}: use the top-level 'system' parameter for the initial system prompt")
        require(message["role"] in BLOCKS_OF, f"{place}: unexpected role {message['role']}")
        require(message["content"], f"{place}: all messages must have non-empty content")
        blocks = _blocks(message["content"])
        for block in blocks:
            _check_block(block, place, BLOCKS_OF[message["role"]])
        require("thinking" not in blocks[-1]["type"], f"{place}: the final block of a message cannot be `thinking`")
        opening = {block.get("tool_use_id") for block in blocks[: len(awaited)]}
        require(opening == set(awaited), f"{place}: `tool_use` ids were found without `tool_result` blocks right after")
        stray = [block for block in blocks[len(awaited) :] if block["type"] == "tool_result"]
        require(not stray, f"{place}: unexpected `tool_use_id` found in `tool_result` blocks")
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
        used += awaited
    require(len(used) == len(set(used)), "messages: `tool_use` ids must be unique")
    last = next(message for message in reversed(messages) if message["role"] != "system")
    require(last["role"] == "user", "messages: the conversation must end with a user message")


def _streamed(block):
    """How a block starts, and the deltas that complete it."""

    def deltas(kind, name, text):
        return [{"type": kind, name: piece} for piece in fragments(text)]

    match block["type"]:
        case "text":
            return block | {"text": ""}, deltas("text_delta", "text", block["text"])
        case "thinking":
            signed = {"type": "signature_delta", "signature": block["signature"]}
            return block | {"thinking": "", "signature": ""}, [
                *deltas("thinking_delta", "thinking", block["thinking"]),
                signed,
            ]
        case "tool_use":
            written = arguments_of(block) if block["input"] else ""
            return block | {"input": {}}, deltas("input_json_delta", "partial_json", written)
    return block, []
