"""One output of a command, on its way to the host. A cap cuts it here, so that a flood never crosses the channel."""

from __future__ import annotations

import os

from murmur_sandbox.channel import PIPE_CAPACITY, Channel
from murmur_sandbox.loop import READABLE
from murmur_sandbox.protocol import CHUNK, WINDOW, Frame, Kind, read_credit


class Capture:
    """Sends the first `cap` bytes as they come, so that they outlive a crash, and the tail at the end.

    With no cap it sends everything. While the host has no room, the pipe is not read, so the command waits.
    """

    def __init__(self, channel: Channel, number: int, fd: int, cap: int | None) -> None:
        self.total = 0
        self.is_open = True
        self._channel = channel
        self._number = number
        self._fd = fd
        self._cap = cap
        self._credit = WINDOW
        self._unsent = bytearray()
        self._tail = bytearray()
        self._finished = False
        self._send = channel.send if cap is None else channel.send_soon  # capped output is read only at the end
        channel.streams[number] = self.handle
        os.set_blocking(fd, False)
        channel.loop.watch(fd, READABLE, self._on_readable)

    def handle(self, frame: Frame) -> None:
        if frame.kind is Kind.CREDIT:
            self._credit += read_credit(frame)
            self._send = self._channel.send
            self._flush()
        elif frame.kind is Kind.CLOSE:
            del self._channel.streams[self._number]
            self._unsent.clear()
            if self._finished:
                self._flush()
            else:
                self._finished = True
                self._close()  # the command gets a broken pipe

    def finish(self) -> None:
        """Ends the stream. The pipe is still drained, or a server in the background would die of SIGPIPE."""
        limit = self.total + PIPE_CAPACITY
        while self.is_open and not self._finished and self.total <= limit and self._read():
            pass
        if not self._finished:
            self._finished = True
            self._unsent += self._tail
            self._tail.clear()
            self._flush()

    def _on_readable(self) -> None:
        self._read()
        if not self.is_open:
            self.finish()
        self._flush()

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._close()
        elif not self._finished:
            room = len(data) if self._cap is None else max(self._cap - self.total, 0)
            self._unsent += data[:room]
            self._tail += data[room:]
            del self._tail[: max(len(self._tail) - (self._cap or 0) // 2, 0)]
            self.total += len(data)
        return bool(data)

    def _flush(self) -> None:
        while size := min(len(self._unsent), self._credit, CHUNK):
            self._send(Frame(Kind.DATA, self._number, bytes(self._unsent[:size])))
            del self._unsent[:size]
            self._credit -= size
        if self._finished and not self._unsent and self._number in self._channel.streams:
            del self._channel.streams[self._number]
            self._send(Frame(Kind.EOF, self._number))
        if self.is_open and self._unsent and not self._finished:
            self._channel.loop.unwatch(self._fd)
        elif self.is_open:
            self._channel.loop.watch(self._fd, READABLE, self._on_readable)

    def _close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._channel.loop.unwatch(self._fd)
            os.close(self._fd)
