"""Sandboxes that are started before anyone asks, and each used once. The API's pool and two commands build on it."""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from murmur.errors import MurError, Notice, Notify
from murmur.locations import PROJECT_FOLDER
from murmur.trace.addresses import is_withheld, traces_in
from murmur.trace.reader import is_running
from murmur.workspace.retention import remove_session

MAX_PAUSE_SECONDS = 60


class WarmSandbox(Protocol):
    """A sandbox that is starting or waiting, with whatever its user needs around it."""

    @property
    def is_ready(self) -> bool: ...

    @property
    def is_healthy(self) -> bool:
        """Whether it can still be given to a user."""

    def stop(self) -> None:
        """Begins to remove it, with its session. It may be called again."""


W = TypeVar("W", bound=WarmSandbox)


class WarmPool(Generic[W]):
    """Keeps `size` sandboxes started and unassigned, so that a user need not wait for one.

    `start` returns a new one, or None if there is no room or no need for one. Each start comes `pause` seconds after
    the last, or after a `take`: sooner, it would slow the work that has just been given a sandbox.
    """

    def __init__(self, size: int, start: Callable[[], W | None], pause: float = 0.25) -> None:
        self.waiting: list[W] = []  # oldest first
        self._size = size
        self._start = start
        self._pause = self._usual_pause = pause
        self._timer: asyncio.TimerHandle | None = None

    def take(self) -> W | None:
        """Removes and returns the oldest, even if it is still starting: a new one would be ready later."""
        for lost in [each for each in self.waiting if not each.is_healthy]:
            lost.stop()
        sandbox = next((each for each in self.waiting if each.is_healthy), None)
        if sandbox:
            self.waiting.remove(sandbox)
            if sandbox.is_ready:
                self._pause = self._usual_pause
            self.refill()
        return sandbox

    def discard(self, sandbox: W) -> None:
        self.waiting.remove(sandbox)
        sandbox.stop()

    def close(self) -> None:
        self._size = 0
        if self._timer:
            self._timer.cancel()
        while self.waiting:
            self.discard(self.waiting[-1])

    def fill(self) -> None:
        """Starts all that are missing, with no pause."""
        while self._add():
            pass

    def refill(self) -> None:
        if not self._timer and len(self.waiting) < self._size:
            self._timer = asyncio.get_running_loop().call_later(self._pause, self._after_pause)

    def on_end(self, sandbox: W) -> None:
        """Refills the pool after any sandbox ends. If one ended unused, it failed, so the pause doubles."""
        if sandbox in self.waiting:
            self.waiting.remove(sandbox)
            self._pause = min(2 * self._pause, MAX_PAUSE_SECONDS)
        self.refill()

    def _after_pause(self) -> None:
        self._timer = None
        if self._add():
            self.refill()

    def _add(self) -> bool:
        if len(self.waiting) < self._size and (sandbox := self._start()):
            self.waiting.append(sandbox)
            return True
        return False


def abandoned_sessions(sessions: Path) -> Iterator[Path]:
    """The folders of the warm sandboxes that a killed process has left among these sessions."""
    for trace in traces_in(sessions, withheld=True):
        # Asked again, and last: another process's may have been taken, and have ended, since it was listed.
        if not is_running(trace) and is_withheld(trace.parent):
            yield trace.parent


def remove_unused(session: Path, notify: Notify) -> None:
    """Removes the folder of a sandbox that has ended unused, and its copies and snapshots. A failure is a warning."""
    from murmur.workspace.copies.folder import PrivateCopy  # these are slow to load
    from murmur.workspace.snapshots.history import remove_snapshots_of

    remove_session(session, notify)
    for copy in PrivateCopy.all_for(session.name):
        copy.discard()
    if session.parent.name == PROJECT_FOLDER:
        try:
            remove_snapshots_of(session.parent.parent, session.name)
        except MurError as error:
            notify(Notice("warning", f"cannot remove an unused sandbox's snapshots: {error.message}", error.hint))
