"""The `Tool` protocol: what the turn loop needs of a tool."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from murmur.agent.contract import TaskContext
from murmur.drivers.messages import ToolSchema
from murmur.engines.command import Command
from murmur.errors import MurError

SEND_MESSAGE = "send_message"  # the tool of a capsule that has peers
RESULT_CHARACTERS = 64 << 10  # the most that a model is shown of a tool's result


class TaskError(MurError):
    """An error from a tool that fails only the task. Any other MurError from a tool ends the session."""


@dataclass(frozen=True)
class ToolResult:
    """What a tool call gives back: the text for the model, and what the trace needs to record it."""

    text: str
    is_error: bool = False
    command: Command | None = None  # if it ran one, which is recorded when it is closed
    line: str = ""  # that command, as the model wrote it
    is_skill: bool = False


class Invocation(Protocol):
    """A tool call that has started. Waiting is apart from the result, so an interrupted call still has one."""

    async def wait(self) -> None: ...

    def finish(self) -> ToolResult:
        """The result, or as much of it as there is if `wait` failed or was cancelled."""


@dataclass(frozen=True)
class ImmediateResult:
    """An invocation that had nothing to wait for."""

    result: ToolResult

    async def wait(self) -> None:
        pass

    def finish(self) -> ToolResult:
        return self.result


class HostCall:
    """An invocation that the host carries out itself."""

    def __init__(self, work: Callable[[], Awaitable[ToolResult]]) -> None:
        self._work = work
        self._result = ToolResult("The task ended before the call did.", is_error=True)

    async def wait(self) -> None:
        self._result = await self._work()

    def finish(self) -> ToolResult:
        return self._result


def refused(why: str) -> ImmediateResult:
    """An invocation that fails at once, and tells the model why."""
    return ImmediateResult(ToolResult(why, is_error=True))


class Tool(Protocol):
    """Something that the model can call."""

    schema: ToolSchema

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation: ...
