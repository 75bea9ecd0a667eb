"""The runtime's event loop. It has one thread, so it goes on when commands have used up the process limit."""

from __future__ import annotations

import select
import time
from collections.abc import Callable

Callback = Callable[[], None]
READABLE = 0x1  # EPOLLIN
WRITABLE = 0x4  # EPOLLOUT


class Loop:
    """Calls back when a descriptor is ready or a timer is due."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watched: dict[int, Callback] = {}
        self._timers: dict[object, tuple[float, Callback]] = {}

    def watch(self, fd: int, condition: int, callback: Callback) -> None:
        """Calls back whenever the descriptor may be ready. It must be unwatched before it is closed."""
        if fd not in self._watched:
            self._epoll.register(fd, condition)
        self._watched[fd] = callback

    def unwatch(self, fd: int) -> None:
        if self._watched.pop(fd, None):
            self._epoll.unregister(fd)

    def set_timer(self, owner: object, seconds: float, callback: Callback) -> None:
        self._timers[owner] = (time.monotonic() + seconds, callback)

    def clear_timer(self, owner: object) -> None:
        self._timers.pop(owner, None)

    def run(self) -> None:
        while True:
            for fd, _ in self._epoll.poll(self._timeout()):
                if fd in self._watched:
                    self._watched[fd]()
            now = time.monotonic()
            for owner in [owner for owner, (due, _) in self._timers.items() if due <= now]:
                self._timers.pop(owner)[1]()

    def _timeout(self) -> float:
        if not self._timers:
            return -1
        soonest = min(due for due, _ in self._timers.values())
        return min(max(soonest - time.monotonic(), 0), 86400)  # epoll takes 32 bits of milliseconds
