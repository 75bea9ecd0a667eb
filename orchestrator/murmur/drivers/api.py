"""What differs between model APIs, and the code that they share. An `Api` is pure: values in, values out."""

from collections.abc import Sequence
from typing import Any, Protocol

from murmur.drivers.messages import Message, PromptPrefix, Reply
from murmur.manifest.model import ModelSettings

Json = dict[str, Any]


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

    def request(self, settings: ModelSettings, brief: PromptPrefix, messages: Sequence[Message]) -> Json: ...

    def assembler(self) -> Assembler: ...


def bearer(api_key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {api_key}"} if api_key else {}


def token_count(usage: Json, name: str) -> int | None:
    """One count from a provider's usage object, or None if it is absent or invalid."""
    count = usage.get(name)
    return count if type(count) is int and count >= 0 else None
