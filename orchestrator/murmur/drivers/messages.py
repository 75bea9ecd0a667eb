"""The conversation in a form that belongs to no provider. The trace's hashes are hashes of this form."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from murmur.errors import MurError
from murmur.ids import new_id
from murmur.text import compact_json, is_too_deep

StopReason = Literal["tool_call", "end_turn", "max_tokens"]


@dataclass(frozen=True)
class Body:
    """The exact bytes behind a hash."""

    data: bytes

    @classmethod
    def of_json(cls, value: object) -> "Body":
        return cls(compact_json(value, sort_keys=True))

    @cached_property
    def sha(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


@dataclass(frozen=True)
class Text:
    text: str

    def to_json(self) -> dict[str, Any]:
        return {"type": "text", "text": self.text}


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    input: dict[str, Any] | str  # text, when what the model wrote is not a JSON object

    def to_json(self) -> dict[str, Any]:
        return {"type": "tool_call", "id": self.id, "name": self.name, "input": self.input}

    @property
    def arguments(self) -> dict[str, Any]:
        """What to send back to a provider, which would refuse its model's own bad JSON."""
        return self.input if isinstance(self.input, dict) else {}


@dataclass(frozen=True)
class Opaque:
    """A provider's reasoning, which it wants back exactly as it gave it."""

    provider: str
    data: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"type": "opaque", "provider": self.provider, "data": self.data}


Block = Text | Call | Opaque


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    content: tuple[Block, ...]
    tool_call_id: str | None = None
    is_error: bool = False
    id: str = field(default_factory=lambda: new_id("msg"))

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if isinstance(block, Text))

    @property
    def calls(self) -> list[Call]:
        return [block for block in self.content if isinstance(block, Call)]

    @cached_property
    def body(self) -> Body:
        value: dict[str, Any] = {"role": self.role, "content": [block.to_json() for block in self.content]}
        if self.role == "tool":
            value |= {"tool_call_id": self.tool_call_id, "is_error": self.is_error}
        return Body.of_json(value)


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


@dataclass(frozen=True)
class PromptPrefix:
    """What the model is told before any message. It is the same in every turn, so that it can be cached."""

    system: str
    tools: tuple[ToolSchema, ...] = ()  # sorted by name

    @cached_property
    def system_body(self) -> Body:
        return Body(self.system.encode(errors="backslashreplace"))

    @cached_property
    def tools_body(self) -> Body:
        return Body.of_json([tool.to_json() for tool in self.tools])


@dataclass(frozen=True)
class Usage:
    """The provider's own counts; None where it gave none. `input` includes the cached tokens."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    cache_write: int | None = None


@dataclass(frozen=True)
class Reply:
    message: Message
    stop_reason: StopReason
    usage: Usage = Usage()
    attempts: int = 1

    @cached_property
    def body(self) -> Body:
        content = [block.to_json() for block in self.message.content]
        return Body.of_json({"stop_reason": self.stop_reason, "content": content})


class DriverError(MurError):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__("E-RUN-007", message, hint)


class Driver(Protocol):
    @property
    def model(self) -> str: ...

    async def reply(self, brief: PromptPrefix, messages: Sequence[Message]) -> Reply:
        """The model's next whole reply. Raises DriverError."""

    async def close(self) -> None: ...


def make_reply(content: Sequence[Block], usage: Usage, *, cut_short: bool = False) -> Reply:
    """The calls decide, since some servers say "stop" after a reply that has some. Raises ValueError."""
    if any(isinstance(block, Opaque) and is_too_deep(block.data) for block in content):
        raise ValueError("a block is nested too deeply")
    message = Message("assistant", tuple(content))
    return Reply(message, "max_tokens" if cut_short else "tool_call" if message.calls else "end_turn", usage)


def parse_call(call_id: object, name: object, arguments: str) -> Call:
    """A call as a provider streamed it. Some local servers give no id."""
    try:
        value = json.loads(arguments or "{}")
        json.dumps(value, allow_nan=False)  # NaN and 1e999 would make the trace invalid JSON
    except (ValueError, RecursionError):
        value = None
    is_object = isinstance(value, dict) and not is_too_deep(value)
    return Call(str(call_id or new_id("call")), str(name or ""), value if is_object else arguments)


def parse_block(value: object) -> Block | None:
    """The block whose `to_json` this is, if there is one."""
    match value:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "tool_call", "id": str(call_id), "name": str(name), "input": dict() | str() as given}:
            return None if is_too_deep(given) else Call(call_id, name, given)
        case {"type": "opaque", "provider": str(provider), "data": dict(data)}:
            return None if is_too_deep(data) else Opaque(provider, data)
    return None


def tool_name(text: str) -> str:
    """The nearest name that every provider accepts."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64] or "_"
