"""The `Agent` protocol: what the task worker needs of anything that works on tasks."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from murmur.tasks.outcome import Outcome
from murmur.tasks.task import Task
from murmur.trace.recorder import Scope, TaskScope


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


class Agent(Protocol):
    """Whatever works on tasks: our turn loop, one program, or a rig's stub."""

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        """Works until the task has an outcome, or its caller cancels it. An exception ends the whole session."""

    async def on_task_end(self, task: Task, context: TaskContext, outcome: Outcome) -> None:
        """Is told how a task has ended, even one that was canceled before it ran. A caller cannot cancel this."""
