"""What a test can have a provider send."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Answer:
    """A model's reply, which the provider puts into its own format."""

    text: str = ""
    tool_calls: Sequence[dict] = ()  # each a `name` and an `input`; an input that is text is sent as it is
    reasoning: str | None = None
    stop: str | None = None  # in the provider's words; by default, the one that suits the content
    edit: Callable[[list[bytes]], Iterable[bytes]] = list  # changes the stream's events; a generator may sleep
    hang_up: bool = False  # after the last event, drop the connection instead of ending the response
    streamed: bool = True  # or as one JSON body, like a gateway that ignores `stream`


@dataclass(frozen=True)
class Failure:
    """An error in the provider's format: a response, or with `midway`, an event after the 200."""

    status: int
    message: str = "it went wrong"
    kind: str | None = None
    headers: dict = field(default_factory=dict)
    midway: bool = False
    wait: float | None = None  # the seconds that the body asks for, in an API that has a field for them


@dataclass(frozen=True)
class Raw:
    """Exact bytes, such as a gateway in front of the provider might send."""

    pieces: Iterable[bytes]
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)
    hang_up: bool = False

    @classmethod
    def of_json(cls, value, status=200, headers=None):
        return cls([json.dumps(value).encode()], status, "application/json", headers or {})


def sse(data, event=None):
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return ((f"event: {event}\n" if event else "") + f"data: {text}\n\n").encode(errors="backslashreplace")


def fragments(text):
    """Text as a model streams it: a few characters at a time."""
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def arguments_of(call):
    given = call.get("input", {})
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
