"""What a hook is: it is given an event, and may answer with one action."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from murmur.drivers.messages import Message
from murmur.trace.recorder import Scope

if TYPE_CHECKING:
    from murmur.artifacts.manifest import Binding

ActionKind = Literal["deny", "seed-context", "replace-context", "reopen-task", "artifact"]


class HookEvent(NamedTuple):
    """What a hook is told about one point in a session.

    Each field after `facts` reaches only a hook that has the grant for it.
    """

    name: "Binding"
    facts: Mapping[str, object]
    task: str | None = None
    answer: str | None = None
    messages: Sequence[Message] | None = None  # the conversation so far
    earlier: Callable[[], Sequence[Message]] | None = None  # reads the stored messages of the task's context
    scope: Scope | None = None  # where a built-in hook records what it does; never sent to a program


class Action(NamedTuple):
    """What a hook asks for in answer to an event."""

    kind: ActionKind
    text: str = ""
    messages: Sequence[Message] = ()


class HookError(Exception):
    """A hook failed. `arm` is the kind of failure, as the trace records it. The message goes to the hook's log."""

    def __init__(self, message: str, arm: str = "error") -> None:
        super().__init__(message)
        self.arm = arm


class Hook(Protocol):
    """A built-in hook, or a user's program in its sandbox."""

    async def handle(self, event: HookEvent) -> Action | None:
        """Handles one event, and returns an action if it wants one. Raises HookError."""
