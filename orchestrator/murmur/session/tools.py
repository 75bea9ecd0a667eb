"""What a tool is, to the turn loop."""

from dataclasses import dataclass
from typing import Any, Protocol

from murmur.drivers.messages import ToolSchema
from murmur.trace.events import Shell


@dataclass(frozen=True)
class ToolResult:
    text: str
    is_error: bool = False
    shell: Shell | None = None  # if it ran a command


class Invocation(Protocol):
    async def wait(self) -> None: ...

    def finish(self) -> ToolResult:
        """The result, or as much of it as there is if `wait` failed or was cancelled."""


@dataclass(frozen=True)
class Settled:
    """An invocation that had nothing to wait for."""

    result: ToolResult

    async def wait(self) -> None:
        pass

    def finish(self) -> ToolResult:
        return self.result


def refused(why: str) -> Settled:
    return Settled(ToolResult(why, is_error=True))


class Tool(Protocol):
    schema: ToolSchema

    def start(self, arguments: dict[str, Any]) -> Invocation: ...
