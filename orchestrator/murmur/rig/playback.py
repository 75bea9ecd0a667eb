"""One member's part of a recording as it is replayed, and the ways in which that can be stale."""

import difflib
from collections.abc import Callable, Iterator
from typing import NoReturn

from murmur.drivers.messages import DriverError
from murmur.errors import MurError
from murmur.rig.recording import StoredMember, StoredReply
from murmur.text import shorten


class Playback:
    """Gives out a member's recorded tasks. It finds one by its message, since callers may arrive in any order.

    `on_stale` fails the case, since the member's caller may recover from one failed call. It returns the error.
    """

    def __init__(self, name: str, stored: StoredMember | None, on_stale: Callable[[str], MurError]) -> None:
        self._name = name
        self._stored = stored
        self._on_stale = on_stale
        self._unplayed = list(stored.tasks) if stored else []

    def take_task(self, now: StoredMember, message: str) -> list[StoredReply]:
        """The replies to a message. Raises DriverError if there are none, or the member is no longer as it was."""
        if not self._stored:
            self.raise_stale(f"it has no replies for {self._name}")
        if changes := list(self._changes(self._stored, now)):
            self.raise_stale("\n".join(changes))
        task = next((task for task in self._unplayed if task.message == message), None)
        if not task:
            self.raise_stale(f"{self._name} was sent a message that it does not hold: {shorten(message, 200)!r}")
        self._unplayed.remove(task)
        return task.replies

    def run_out(self, *, is_needed: bool = True) -> NoReturn:
        """Raises for a request that has no reply. If the agent can do without one, the recording is not stale."""
        why = f"it has no more replies for {self._name}"
        if is_needed:
            self.raise_stale(why)
        raise DriverError(why)

    def raise_stale(self, why: str) -> NoReturn:
        error = self._on_stale(why)
        raise DriverError(error.message, error.hint)

    def _changes(self, then: StoredMember, now: StoredMember) -> Iterator[str]:
        for what, old, new in (("agent", then.agent, now.agent), ("model", then.model, now.model)):
            if old != new:
                yield f"the {what} of {self._name} was {old or 'the default'}, and is {new or 'the default'}"
        for tool in sorted(then.tools | now.tools):
            if then.tools.get(tool) != now.tools.get(tool):
                change = "is new" if tool not in then.tools else "is gone" if tool not in now.tools else "has changed"
                yield f"the tool {tool} of {self._name} {change}"
        if then.prompt != now.prompt:
            yield f"the prompt of {self._name} has changed:"
            yield from list(difflib.unified_diff(then.prompt.split("\n"), now.prompt.split("\n"), n=0))[3:]
