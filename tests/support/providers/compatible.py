"""Hosted services that speak Chat Completions, and attach things of their own to a reply."""

import hashlib
import json
import re

from tests.support.providers.openai import OpenAi
from tests.support.providers.replies import fragments, sse
from tests.support.providers.server import require, require_fields, tokens_in


def _signed(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class Gemini(OpenAi):
    """It signs the first call of a reply, and counts thinking only in the total."""

    models = ("gemini-3.8-flash", "gemini-3.1-pro-preview")
    prefixes = ("/v1beta/openai", "/v1")
    message_fields = call_fields = ("extra_content",)

    def check_headers(self, headers):
        require(headers.get("authorization") == f"Bearer {self.key}", "Please pass a valid API key")

    def check(self, body):
        super().check(body)
        turn_start = max(at for at, message in enumerate(body["messages"]) if message["role"] == "user")
        for at, message in enumerate(body["messages"]):
            for call in message.get("tool_calls", [])[:1]:
                signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                require(signature or at < turn_start, "Function call is missing a thought_signature.")
                valid = (None, _signed(body["model"], call["id"]), "skip_thought_signature_validator")
                require(signature in valid, "Corrupted thought signature.")

    def whole(self, answer, body):
        whole = super().whole(answer, body)
        (choice,) = whole["choices"]
        signed = choice["message"].get("tool_calls", [choice["message"]])[0]
        signed["extra_content"] = {"google": {"thought_signature": _signed(body["model"], signed.get("id"))}}
        choice["finish_reason"] = answer.stop or "stop"
        whole["usage"]["total_tokens"] += tokens_in(answer.reasoning or "")
        return whole

    def deltas(self, message):
        calls = [{"tool_calls": [call]} for call in message.get("tool_calls", [])]  # whole, and with no index
        last = [{"extra_content": message["extra_content"]}] if "extra_content" in message else []
        texts = [{"content": piece} for piece in fragments(message["content"] or "")]
        return [{"role": "assistant"} | delta for delta in (*texts, *calls, *last)]

    def error(self, failure):
        status = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}.get(failure.status, "INTERNAL")
        error = {"code": failure.status, "message": failure.message, "status": status}
        if failure.wait:
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{failure.wait}s"}]
        return [{"error": error}]


class OpenRouter(OpenAi):
    """In front of Claude, whose signature holds for one whole text after one exact conversation."""

    models = ("anthropic/claude-sonnet-5",)
    prefixes = ("/api/v1", "/v1")
    fields = (*OpenAi.fields, "cache_control", "provider", "reasoning")
    reasoning_field = "reasoning"
    message_fields = ("reasoning_details",)

    def check(self, body):
        super().check(body)
        for at, message in enumerate(body["messages"]):
            details = message.get("reasoning_details", [])
            text = details[0].get("text") if details else None
            is_valid = not details or details == _details(text, body.get("tools"), body["messages"][:at])
            require(is_valid, f"messages.{at}.content.0: Invalid `signature` in `thinking` block")

    def whole(self, answer, body):
        whole = super().whole(answer, body)
        if answer.reasoning is not None:
            details = _details(answer.reasoning, body.get("tools"), body["messages"])
            whole["choices"][0]["message"]["reasoning_details"] = details
        return whole

    def deltas(self, message):
        if "reasoning_details" not in message:
            return super().deltas(message)
        thought, encrypted = message["reasoning_details"]
        pieces = [thought | {"text": piece, "signature": None} for piece in fragments(thought["text"])]
        pieces += [thought | {"text": ""}, encrypted]
        first = [{"reasoning": each.get("text") or None, "reasoning_details": [each]} for each in pieces]
        return [*first, *({"reasoning_details": []} | each for each in super().deltas(message | {"reasoning": ""}))]

    def events(self, answer, body):
        return [b": OPENROUTER PROCESSING\n\n", *super().events(answer, body)]

    def error(self, failure):
        metadata = {"retry_after_seconds": failure.wait} if failure.wait else {}
        return {"error": {"code": failure.status, "message": failure.message, "metadata": metadata}}

    def error_event(self, failure):
        return sse(self.error(failure) | {"choices": [{"index": 0, "delta": {}, "finish_reason": "error"}]})


def _details(text, tools, earlier):
    form = {"format": "anthropic-claude-v1"}
    return [
        {"type": "reasoning.text", "index": 0, "text": text, "signature": _signed(text, tools, earlier)} | form,
        {"type": "reasoning.encrypted", "index": 1, "data": _signed(tools, earlier)} | form,
    ]


class Mistral(OpenAi):
    """Its reasoning is a part of the content, which is then a list."""

    models = ("magistral-medium-latest",)
    roles = ("system", "user", "assistant", "tool")

    def check_message(self, message, place, body):
        super().check_message(message, place, body)
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            require(re.fullmatch("text|thinking", part["type"]), f"{place}.content: unknown type")
            require_fields(part, f"{place}.content", ("type", part["type"]), ("closed",))

    def whole(self, answer, body):
        whole = super().whole(answer, body)
        if answer.reasoning is not None:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": answer.reasoning}]}
            whole["choices"][0]["message"]["content"] = [thinking, {"type": "text", "text": answer.text}]
        return whole

    def deltas(self, message):
        if not isinstance(message["content"], list):
            return super().deltas(message)
        thinking, text = message["content"]
        thoughts = [[{"type": "text", "text": piece}] for piece in fragments(thinking["thinking"][0]["text"])]
        parts = [*(thinking | {"thinking": each} for each in thoughts), text | {"text": text["text"][:3]}]
        rest = super().deltas(message | {"content": text["text"][3:]})  # after its first piece, text is a string again
        return [*({"index": 0, "content": [part]} for part in parts), *rest]
