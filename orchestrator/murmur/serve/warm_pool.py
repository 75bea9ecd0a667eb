"""One capsule's warm sandboxes: sessions that are started before anyone asks, and each given to one context."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from murmur.serve.context import Context
from murmur.serve.logs import notifier
from murmur.trace.addresses import is_withheld, traces_in
from murmur.trace.reader import is_running
from murmur.workspace.retention import remove_session

PAUSE_SECONDS = 0.25  # before each start, which would otherwise slow the task that has just taken a sandbox
MAX_PAUSE_SECONDS = 60


class WarmPool:
    """Keeps `size` contexts of one capsule started and unassigned, so that a message need not wait for a sandbox.

    `start` returns a new context, or None if the server has no room for one.
    """

    def __init__(self, size: int, start: Callable[[], Context | None]) -> None:
        self.waiting: list[Context] = []  # oldest first
        self._size = size
        self._start = start
        self._pause = PAUSE_SECONDS
        self._timer: asyncio.TimerHandle | None = None

    def take(self) -> Context | None:
        """Removes and returns the oldest context, even if it is still starting: a new one would be ready later."""
        for lost in [each for each in self.waiting if not each.is_healthy]:
            lost.stop()
        context = next((each for each in self.waiting if each.is_open), None)
        if context:
            self.waiting.remove(context)
            if context.is_ready:
                self._pause = PAUSE_SECONDS
            self.refill()
        return context

    def discard(self, context: Context) -> None:
        self.waiting.remove(context)
        context.stop()

    def close(self) -> None:
        self._size = 0
        while self.waiting:
            self.discard(self.waiting[-1])

    def refill(self) -> None:
        if not self._timer and len(self.waiting) < self._size:
            self._timer = asyncio.get_running_loop().call_later(self._pause, self._add)

    def on_context_end(self, context: Context) -> None:
        """Refills the pool after any context ends.

        If one ended unused, it failed, so the pause before a start doubles.
        """
        if context in self.waiting:
            self.waiting.remove(context)
            self._pause = min(2 * self._pause, MAX_PAUSE_SECONDS)
        self.refill()

    def _add(self) -> None:
        self._timer = None
        if len(self.waiting) < self._size and (context := self._start()):
            self.waiting.append(context)
            self.refill()


def sweep_unused(sessions: Path) -> None:
    """Removes the folders of warm sandboxes that a server left when it was killed."""
    for trace in traces_in(sessions, withheld=True):
        # Asked again, and last: another server's may have been taken, and have ended, since it was listed.
        if not is_running(trace) and is_withheld(trace.parent):
            remove_session(trace.parent, notifier())
