"""What the gateway needs of each model API. Nothing here does I/O, and no request is trusted to be well formed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from murmur.drivers.api import Api, Json
from murmur.drivers.messages import Block, Message, Opaque, PromptPrefix, Reply, Text, ToolSchema
from murmur.text import compact_json

SYSTEM_ROLES = ("system", "developer")

_TEXT_TYPES = ("text", "input_text", "output_text")


@dataclass(frozen=True)
class ModelRequest:
    """One request of an agent to its model, in the form that the trace keeps."""

    model: str
    prefix: PromptPrefix
    messages: list[Message]

    @classmethod
    def of(cls, body: Json, tools: Iterable[ToolSchema], messages: Iterable[Message]) -> "ModelRequest":
        """The system messages at the start become the prompt."""
        system: list[str] = []
        rest: list[Message] = []
        for message in messages:
            if message.role == "system" and not rest:
                system.append(message.text)
            else:
                rest.append(identified(message))
        prefix = PromptPrefix("\n\n".join(filter(None, system)), tuple(sorted(tools, key=lambda tool: tool.name)))
        return cls(str(body.get("model") or ""), prefix, rest)


class WireFormat(Protocol):
    """One model API, from a server's side. Its `api` has the client's side, and reads the provider's replies."""

    api: Api
    conversation: str  # the field of a request that lists its items

    def read_item(self, item: Json) -> Iterable[Message]:
        """The messages in one item of a conversation."""

    def read(self, body: Json, said: list[Message]) -> ModelRequest:
        """`said` is what the request's items hold. `body` need list only those items that hold no message."""

    def with_calls(self, reply: Reply) -> Reply:
        """The reply, with a `Call` for every kind of call that the agent is to carry out."""

    def whole(self, reply: Reply, body: Json) -> Json:
        """A reply as the response to a request that is not streamed."""

    def stream(self, reply: Reply, body: Json) -> Iterator[bytes]:
        """A reply as server-sent events."""


def identified(message: Message) -> Message:
    """The message with an id that comes from its content, and so lasts from one request to the next."""
    lasting = f"msg_{message.body.sha[:32]}"
    return message if message.id == lasting else replace(message, id=lasting)


def objects(value: object) -> list[Json]:
    """The objects of a JSON list. There are none in any other value."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def content_blocks(provider: str, content: object) -> tuple[Block, ...]:
    """The blocks of text, or of a list of parts. A mark for the cache moves each turn, so it is left out."""
    if isinstance(content, str):
        return (Text(content),) if content else ()
    return tuple(
        Text(part["text"])
        if part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)
        else Opaque(provider, {name: value for name, value in part.items() if name != "cache_control"})
        for part in objects(content)
    )


def role_of(written: object) -> Any:
    return "system" if written in SYSTEM_ROLES else "assistant" if written == "assistant" else "user"


def tool_schema(tool: Json, parameters: str, namespace: str = "") -> ToolSchema:
    schema = tool.get(parameters)
    name = namespace + str(tool.get("name") or tool.get("type"))
    return ToolSchema(name, str(tool.get("description") or ""), schema if isinstance(schema, dict) else {})


def arguments_text(given: Json | str) -> str:
    return given if isinstance(given, str) else compact_json(given).decode()


def server_event(data: Json) -> bytes:
    name = b"event: %s\n" % data["type"].encode() if "type" in data else b""
    return name + b"data: %s\n\n" % compact_json(data)
