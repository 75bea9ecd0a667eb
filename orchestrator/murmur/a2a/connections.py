"""The sockets of the HTTP server, which drop a client that has stopped reading.

Hypercorn has no deadline for a write, and ASGI gives an app no way to close a connection. So the server listens on a
socket whose connections watch their own progress.
"""

import asyncio
import ctypes
import gc
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

# While output waits for a client, it must take this much in this time. Less could be only the replies to its pings.
READ_BYTES = 16 << 10
READ_SECONDS = 30
CANCEL_SECONDS = 0.2  # between the end of a connection and the cancelling of its requests
COLLECT_SECONDS = 1  # between the end of a connection with unsent output and the freeing of that output

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # for SO_LINGER, so that the kernel too discards what is unsent

Address = tuple[str, int]


class Connection(socket.socket):
    """A client's connection. It ends itself, and its `requests`, if output waits and the client does not read it."""

    def __init__(self, fileno: int, on_close: Callable[[bool], object]) -> None:
        """`on_close` is told whether output was left unsent."""
        super().__init__(fileno=fileno)
        self.requests: set[asyncio.Task[Any]] = set()
        self.is_ended = False
        self._on_close = on_close
        self._is_full = False  # the kernel did not take all of the last write
        self._responses = 0  # that are being written
        self._taken = 0  # bytes, since the deadline was set
        self._deadline: asyncio.TimerHandle | None = None
        self._flushed = asyncio.Event()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Counts as output that waits. Under HTTP/2's flow control, a response can wait while the socket has room."""
        self._responses += 1
        self._update_deadline()
        try:
            yield
        finally:
            self._responses -= 1
            self._update_deadline()

    async def flush(self) -> None:
        """Waits until no output waits, since the client has read it or has been dropped."""
        while self._deadline:
            self._flushed.clear()
            await self._flushed.wait()

    def send(self, data: Any, *options: Any) -> int:
        return self._write(len(data), partial(super().send, data, *options))

    def sendmsg(self, buffers: Iterable[Any], *options: Any) -> int:
        buffers = list(buffers)
        return self._write(sum(map(len, buffers)), partial(super().sendmsg, buffers, *options))

    def close(self) -> None:
        super().close()
        self._on_close(self.is_ended or self._deadline is not None)
        self.is_ended = True
        self._update_deadline()

    def _write(self, size: int, write: Callable[[], int]) -> int:
        sent = 0
        try:
            sent = write()
        finally:
            self._is_full = sent < size
            self._taken += sent
            self._update_deadline()
        return sent

    def _update_deadline(self) -> None:
        is_waiting = (self._is_full or self._responses > 0) and not self.is_ended
        if self._deadline and (not is_waiting or self._taken >= READ_BYTES):
            self._deadline.cancel()
            self._deadline = None
        if not is_waiting:
            self._flushed.set()
        elif not self._deadline:
            self._taken = 0
            self._deadline = asyncio.get_running_loop().call_later(READ_SECONDS, self._drop)

    def _drop(self) -> None:
        self.is_ended = True
        self._update_deadline()
        with suppress(OSError):  # the client may have left
            self.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.shutdown(socket.SHUT_RDWR)
        # Hypercorn now sees the end, but never wakes a request that waits for an HTTP/2 window.
        for request in self.requests:
            asyncio.get_running_loop().call_later(CANCEL_SECONDS, request.cancel)


class ListeningSocket(socket.socket):
    """A copy of a listening socket that accepts `Connection`s, and lists the open ones by the address of each end."""

    def __init__(self, listening: socket.socket) -> None:
        super().__init__(fileno=listening.dup().detach())
        self.connections: dict[tuple[Address, Address], Connection] = {}
        self._collecting: asyncio.TimerHandle | None = None

    def accept(self) -> tuple[Connection, Any]:
        accepted, client = super().accept()
        ends = (client[:2], accepted.getsockname()[:2])
        connection = self.connections[ends] = Connection(accepted.detach(), partial(self._forget, ends))
        return connection, client

    def _forget(self, ends: tuple[Address, Address], has_unsent: bool) -> None:
        self.connections.pop(ends, None)
        if has_unsent and not self._collecting and self.fileno() != -1:  # or the server has stopped
            self._collecting = asyncio.get_running_loop().call_later(COLLECT_SECONDS, self._collect)

    def _collect(self) -> None:
        """Frees the responses that were cut short.

        Their tracebacks hold them in cycles. Python's collector counts objects and not bytes, so a quiet server would
        keep them for hours.
        """
        self._collecting = None
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed memory until it is asked
            trim(0)
