"""What differs between model APIs, and the code that they share. An `Api` is pure: values in, values out."""

from collections.abc import Sequence
from typing import Any, Protocol

from murmur.drivers.messages import Message, PromptPrefix, Reply
from murmur.manifest.model import ModelSettings

Json = dict[str, Any]

_COMBINING = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_COMBINING, "enum", "not")


class StreamError(Exception):
    """A stream began well, and then reported a failure or ended too soon."""

    def __init__(self, message: str, *, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


class Assembler(Protocol):
    """Builds one reply from the data of its server-sent events."""

    def feed(self, data: str) -> Reply | None:
        """Takes one event's data. Returns the reply at the stream's terminator, and never before."""


class Api(Protocol):
    """One model API's wire format: its route and headers, how to build a request, and how to read the reply."""

    route: str  # below the base URL
    version: str  # the path that a base URL gets if it names no version

    def headers(self, api_key: str | None) -> dict[str, str]: ...

    def request(self, settings: ModelSettings, prefix: PromptPrefix, messages: Sequence[Message]) -> Json: ...

    def assembler(self) -> Assembler: ...


def bearer(api_key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {api_key}"} if api_key else {}


def token_count(usage: Json, name: str) -> int | None:
    """One count from a provider's usage object, or None if it is absent or invalid."""
    count = usage.get(name)
    return count if type(count) is int and count >= 0 else None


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
