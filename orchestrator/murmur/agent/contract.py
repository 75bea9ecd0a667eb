"""The `Agent` protocol: what the task worker needs of anything that works on tasks."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from murmur.errors import MurError
from murmur.sandbox.recorded import RecordedSandbox
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import Task
from murmur.trace.events import SessionStart
from murmur.trace.recorder import ExitStatus, Scope, TaskScope


class AgentStartError(MurError):
    """An external agent's program could not be started. This fails the task, and not the session."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__("E-RUN-007", message, hint)


class FollowUps(Protocol):
    """The messages that a task's caller has added to it. It is true while some are unread."""

    def __bool__(self) -> bool: ...
    def take(self) -> str: ...


@dataclass(frozen=True)
class TaskContext:
    """What an agent may use while it works on one task."""

    task: TaskScope
    scope: Scope  # where events go: the task itself, or one of its turns
    ask: Callable[[str], Awaitable[str]]  # puts a question to the task's caller, and waits for the reply
    chain: tuple[str, ...]  # the queues that are waiting for the answer, this task's own last; sent on to peers
    follow_ups: FollowUps
    quota_error: Callable[[], MurError | None]  # asked before each model call: why the caller may make no more


class Agent(Protocol):
    """Whatever works on tasks: our turn loop, an external agent, one program, or a rig's stub."""

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        """Works until the task has an outcome, or its caller cancels it. An exception ends the whole session."""

    async def on_task_end(self, task: Task, context: TaskContext, outcome: Outcome) -> None:
        """Is told how a task has ended, even one that was canceled before it ran. A caller cannot cancel this."""


class SessionAgent(Agent, Protocol):
    """The `Agent` of a capsule: our turn loop, or an external agent. It takes tasks inside `running`."""

    model: str
    skills: int
    tool_names: tuple[str, ...]

    @property
    def is_healthy(self) -> bool: ...

    def describe(self) -> SessionStart:
        """The agent's part of a session's first event."""

    def running(
        self, sandbox: RecordedSandbox, exit_status: Callable[[], ExitStatus]
    ) -> AbstractAsyncContextManager[None]:
        """Starts what it needs in a sandbox that is up. `exit_status` says how its tasks have gone."""

    async def aclose(self) -> None:
        """Stops what is left. Call it outside the session's work, where a stop cannot cut it short."""
