"""OpenAI's Chat Completions API, and DeepSeek's version of it."""

import json
import re
from bisect import bisect_left
from contextlib import suppress
from itertools import count

from tests.support.providers.replies import arguments_of, fragments, sse
from tests.support.providers.server import Provider, require, require_fields, tokens_in

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SHARED_FIELDS = (
    "frequency_penalty", "logprobs", "max_tokens", "presence_penalty", "reasoning_effort", "response_format", "stop",
    "stream", "stream_options", "temperature", "tool_choice", "tools", "top_logprobs", "top_p",
)  # fmt: skip


class OpenAi(Provider):
    driver = "murmur-driver-openai"
    models = ("gpt-5", "gpt-4.1", "o3")
    route = "/chat/completions"
    fields = (
        *SHARED_FIELDS, "logit_bias", "max_completion_tokens", "metadata", "n", "parallel_tool_calls",
        "prompt_cache_key", "prompt_cache_retention", "seed", "service_tier", "store", "user", "verbosity",
    )  # fmt: skip
    roles = ("system", "developer", "user", "assistant", "tool")
    reasoning_field = None  # OpenAI keeps its models' reasoning to itself
    message_fields = call_fields = ()  # what else it takes back on a reply, and on a call
    shortest_cached_tokens = 1024
    cache_step_tokens = 128

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._prompts = []
        self._numbers = count(1)

    def check_headers(self, headers):
        if self.key:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            require(scheme == "Bearer", "You didn't provide an API key.", 401)
            # The real message shows only the key's ends. Some gateways show all of it, and so does this.
            require(key == self.key, f"Incorrect API key provided: {key}.", 401, "invalid_api_key")

    def list_models(self, query):
        data = [{"id": name, "object": "model", "created": 1767225600, "owned_by": "system"} for name in self.models]
        return {"object": "list", "data": data}

    def check(self, body):
        require_fields(body, "body", ("model", "messages"), self.fields)
        self.check_model(body)
        require(body.get("stream") or "stream_options" not in body, "'stream_options' needs 'stream'")
        require(body["messages"], "'messages': empty array")
        require(body.get("tools") != [], "'tools': empty array")
        for tool in body.get("tools", []):
            require_fields(tool, "tools", ("type", "function"))
            require_fields(tool["function"], "tools.function", ("name",), ("description", "parameters", "strict"))
            check_function(tool["function"])
        awaited = set()
        for index, message in enumerate(body["messages"]):
            self.check_message(message, f"messages[{index}]", body)
            if message["role"] == "tool":
                require(message["tool_call_id"] in awaited, "A message with role 'tool' must answer 'tool_calls'")
                awaited.remove(message["tool_call_id"])
            else:
                require(not awaited, "An assistant message with 'tool_calls' must be followed by tool messages")
                awaited = {call["id"] for call in message.get("tool_calls", [])}
        require(not awaited, "An assistant message with 'tool_calls' must be followed by tool messages")

    def check_model(self, body):
        require(body["model"] in self.models, f"The model `{body['model']}` does not exist.", 404, "model_not_found")
        if re.match(r"o\d|gpt-5", body["model"]):
            require("max_tokens" not in body, "'max_tokens' is not supported with this model.")
            require(body.get("temperature", 1) == 1, "'temperature' is not supported with this model.")
        if re.match(r"gpt-(5\.6|6)", body["model"]):
            require("tools" not in body, "Function tools with reasoning_effort are not supported. Use /v1/responses.")

    def check_message(self, message, place, body):
        role = message.get("role")
        require(role in self.roles, f"{place}.role: unknown variant `{role}`")
        if role == "assistant":
            optional = ("content", "tool_calls", "refusal", self.reasoning_field, *self.message_fields)
            require_fields(message, place, ("role",), optional)
            require(message.get("tool_calls") != [], f"{place}.tool_calls: empty array")
        else:
            require_fields(
                message, place, ("role", "content", "tool_call_id") if role == "tool" else ("role", "content")
            )
        require(message.get("tool_calls") or isinstance(message.get("content"), str | list), f"{place}: no content")
        for call in message.get("tool_calls", []):
            require_fields(call, f"{place}.tool_calls", ("id", "type", "function"), self.call_fields)
            require_fields(call["function"], f"{place}.tool_calls.function", ("name", "arguments"))
            require(0 < len(call["id"]) <= 40, f"{place}.tool_calls.id: must have 1 to 40 characters")
            require(NAME.fullmatch(call["function"]["name"]), f"{place}.tool_calls.name: does not match the pattern")
            # OpenAI takes any string. Servers that fill in a chat template parse it.
            require(_is_object(call["function"]["arguments"]), f"{place}: invalid tool call arguments")

    def whole(self, answer, body):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.reasoning is not None and self.reasoning_field:
            message[self.reasoning_field] = answer.reasoning
        for call in answer.tool_calls:
            function = {"name": call["name"], "arguments": arguments_of(call)}
            made = {"id": f"call_{next(self._numbers):04}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        self.usages.append(self._usage(body, message))
        finish = answer.stop or ("tool_calls" if answer.tool_calls else "stop")
        return {
            "id": f"chatcmpl-{next(self._numbers):04}",
            "object": "chat.completion",
            "created": 1767225600,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": self.usages[-1],
        }

    def events(self, answer, body):
        whole = self.whole(answer, body)
        (choice,) = whole["choices"]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in self.deltas(choice["message"])]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        frame = whole | {"object": "chat.completion.chunk", "choices": []}
        chunks = [frame | {"choices": [each], "usage": None} for each in choices]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append(frame)
        return [*map(sse, chunks), sse("[DONE]")]

    def deltas(self, message):
        deltas = [{"role": "assistant", "content": "", "refusal": None}]
        for name in filter(None, (self.reasoning_field, "content")):
            deltas += [{name: piece} for piece in fragments(message.get(name) or "")]
        for index, call in enumerate(message.get("tool_calls", [])):
            deltas += [{"tool_calls": [{"index": index} | piece]} for piece in self.call_pieces(call)]
        return deltas

    def call_pieces(self, call):
        rest = [{"function": {"arguments": piece}} for piece in fragments(call["function"]["arguments"])]
        return [call | {"function": call["function"] | {"arguments": ""}}, *rest]

    def cache_counts(self, cached, fresh):
        return {"prompt_tokens_details": {"cached_tokens": cached}}

    def error(self, failure):
        kind = "server_error" if failure.status >= 500 else "invalid_request_error"
        kind = {"insufficient_quota": "insufficient_quota"}.get(failure.kind, kind)
        return {"error": {"message": failure.message, "type": kind, "param": None, "code": failure.kind}}

    def error_event(self, failure):
        return sse(self.error(failure))

    def count_tokens(self, given, written):
        """Whole input, cached input and output. The cache holds what this prompt's start shares with an earlier one."""
        prompt = json.dumps(given)
        shared = max((_shared_length(prompt, earlier) for earlier in self._prompts), default=0) // 4
        cached = shared - shared % self.cache_step_tokens if shared >= self.shortest_cached_tokens else 0
        self._prompts.append(prompt)
        return len(prompt) // 4, cached, tokens_in(written)

    def _usage(self, body, message):
        size, cached, output = self.count_tokens([body.get("tools"), body["messages"]], message)
        counts = {"prompt_tokens": size, "completion_tokens": output, "total_tokens": size + output}
        return counts | self.cache_counts(cached, size - cached)


class DeepSeek(OpenAi):
    driver = "murmur-driver-deepseek"
    models = ("deepseek-v4-pro", "deepseek-flash")
    prefixes = ("", "/v1")
    fields = (*SHARED_FIELDS, "thinking")
    roles = ("system", "user", "assistant", "tool")
    reasoning_field = "reasoning_content"
    shortest_cached_tokens = cache_step_tokens = 64

    def check_model(self, body):
        require(body["model"] in self.models, "Model Not Exist")

    def check_message(self, message, place, body):
        super().check_message(message, place, body)
        if message["role"] == "assistant" and "tools" in body and body.get("thinking") != {"type": "disabled"}:
            require("reasoning_content" in message, f"{place}: `reasoning_content` must be passed back to the API")

    def events(self, answer, body):
        return [b"\n\n: keep-alive\n\n", *super().events(answer, body)]

    def cache_counts(self, cached, fresh):
        return {"prompt_cache_hit_tokens": cached, "prompt_cache_miss_tokens": fresh}


def check_function(function):
    require(NAME.fullmatch(function["name"]), "tools.function.name: does not match the pattern")
    combining = {"oneOf", "anyOf", "allOf", "enum", "not"} & set(function.get("parameters", ()))
    require(not combining, f"Invalid schema for function: it must not have {combining} at the top level")


def _is_object(arguments):
    with suppress(TypeError, ValueError):
        return isinstance(json.loads(arguments), dict)


def _shared_length(one, other):
    """How many characters two texts have in common at their start."""
    return bisect_left(range(len(one)), True, key=lambda index: not other.startswith(one[: index + 1]))
