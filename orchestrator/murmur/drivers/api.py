"""What differs between model APIs, and the code that they share. An `Api` is pure: values in, values out."""

from collections.abc import Sequence
from typing import Any, Protocol

from murmur.drivers.messages import Message, Opaque, PromptPrefix, Reply
from murmur.manifest.model import ModelSettings

Json = dict[str, Any]

_COMBINING = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_COMBINING, "enum", "not")


class StreamError(Exception):
    """A stream began well, and then reported a failure or ended too soon."""

    def __init__(self, message: str, *, transient: bool, details: object = "") -> None:
        """`details` is the provider's own error object, which may say how long to wait."""
        super().__init__(message)
        self.details = str(details)
        self.transient = transient


class Assembler(Protocol):
    """Builds one reply from the data of its server-sent events, or from a response that was not streamed."""

    def feed(self, data: str) -> Reply | None:
        """Takes one event's data. Returns the reply at the stream's terminator, and never before."""

    def whole(self, response: Json) -> Reply:
        """Takes the body of a server that ignored `stream`."""

    def so_far(self) -> Reply:
        """What has come of a reply that has failed or was left, with the tokens that the provider has counted."""


class Api(Protocol):
    """One model API's wire format: its route and headers, how to build a request, and how to read the reply."""

    route: str  # below the base URL
    version: str  # the path that a base URL gets if it names no version

    def headers(self, api_key: str | None) -> dict[str, str]: ...

    def request(self, settings: ModelSettings, prefix: PromptPrefix, messages: Sequence[Message]) -> Json: ...

    def assembler(self) -> Assembler: ...

    def is_bound(self, model: str, block: Opaque) -> bool:
        """Whether an attachment is valid only after the very prompt, tools and messages that led to it."""


def bearer(api_key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {api_key}"} if api_key else {}


def token_count(usage: Json, name: str) -> int | None:
    """One count from a provider's usage object, or None if it is absent or invalid."""
    count = usage.get(name)
    return count if type(count) is int and count >= 0 else None


def output_count(usage: Json, input_name: str, output_name: str) -> int | None:
    """The output tokens in one of OpenAI's usage objects, with those spent on thinking.

    OpenAI's own count includes them. Gemini's and xAI's do not, and fall short of the total by that many.
    """
    given, written, total = (token_count(usage, name) for name in (input_name, output_name, "total_tokens"))
    thinking = token_count(_object(usage.get(f"{output_name}_details")), "reasoning_tokens") or 0
    if given is not None and total is not None and (missing := total - given - (written or 0)) > 0:
        return (written or 0) + min(missing, thinking or missing)
    return (written or 0) + thinking if thinking > (written or 0) else written


def flat_schema(schema: Json) -> Json:
    """A tool's schema in the form that every provider takes: one object, with the properties of all its variants.

    A schema that is refused would fail every request. The flat one accepts more, and the tool still checks its input.
    """
    flat = {name: value for name, value in schema.items() if name not in _REFUSED_AT_THE_TOP}
    forms: dict[str, list[object]] = {}
    for variant in _variants(schema):
        for name, form in _object(variant.get("properties")).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    if forms:
        merged = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
        flat["properties"] = merged | _object(schema.get("properties"))
    return flat


def _variants(schema: Json) -> list[Json]:
    lists = [schema[keyword] for keyword in _COMBINING if isinstance(schema.get(keyword), list)]
    return [_resolved(_object(variant), schema) for variants in lists for variant in variants]


def _resolved(variant: Json, schema: Json) -> Json:
    match str(variant.get("$ref")).split("/"):
        case ["#", section, name]:
            return _object(_object(schema.get(section)).get(name))
    return variant


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
