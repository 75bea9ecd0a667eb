"""One output of a command, cut to a cap inside the sandbox, so that a flood never crosses the channel."""

from __future__ import annotations

import os

from murmur_sandbox.channel import PIPE_CAPACITY, Channel
from murmur_sandbox.loop import READABLE
from murmur_sandbox.protocol import CHUNK, Frame, Kind


class Capture:
    """Sends the first `cap` bytes as they come, so that they outlive a crash, and the tail at the end."""

    def __init__(self, channel: Channel, number: int, fd: int, cap: int) -> None:
        self.total = 0
        self.is_open = True
        self._channel = channel
        self._number = number
        self._fd = fd
        self._cap = cap
        self._tail = b""
        self._finished = False
        os.set_blocking(fd, False)
        channel.loop.watch(fd, READABLE, self._on_readable)

    def finish(self) -> None:
        """Ends the stream. The pipe is still drained, or a server in the background would die of SIGPIPE."""
        limit = self.total + PIPE_CAPACITY
        while self.is_open and self.total <= limit and self._read():
            pass
        self._finished = True
        if self._tail:
            self._channel.send(Frame(Kind.DATA, self._number, self._tail))
        self._channel.send(Frame(Kind.EOF, self._number))

    def _on_readable(self) -> None:
        self._read()

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self.is_open = False
            self._channel.loop.unwatch(self._fd)
            os.close(self._fd)
        elif not self._finished:
            room = max(self._cap - self.total, 0)
            if room:
                self._channel.send_soon(Frame(Kind.DATA, self._number, data[:room]))
            self._tail = (self._tail + data[room:])[-(self._cap // 2) :]
            self.total += len(data)
        return bool(data)
