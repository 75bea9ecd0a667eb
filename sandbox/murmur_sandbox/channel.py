"""The runtime's end of the channel: frames on stdin and stdout, and streams joined to descriptors."""

from __future__ import annotations

import os
from collections.abc import Callable

from murmur_sandbox.loop import READABLE, WRITABLE, Loop
from murmur_sandbox.protocol import (
    CHUNK,
    MAX_REQUEST,
    WINDOW,
    Frame,
    FrameDecoder,
    Kind,
    Report,
    Request,
    credit_frame,
    keep_buffers_mapped,
    read_credit,
    read_request,
    report_frame,
)

PIPE_CAPACITY = 1 << 20  # the most that a program which has ended can have left in a pipe
LINGER_SECONDS = 0.01


class Channel:
    """Reads the host's frames from stdin, and batches ours to stdout."""

    def __init__(self, loop: Loop, on_message: Callable[[int, Request], None]) -> None:
        self.loop = loop
        self.streams: dict[int, Callable[[Frame], None]] = {}  # what handles the frames of each
        self._on_message = on_message
        self._decoder = FrameDecoder(MAX_REQUEST)
        self._unsent = bytearray()
        keep_buffers_mapped()
        loop.watch(0, READABLE, self._receive)

    def send(self, frame: Frame) -> None:
        """Queues a frame for this turn of the loop. Frames leave together: each write wakes several processes."""
        self._add(frame, 0)

    def send_soon(self, frame: Frame) -> None:
        """Queues a frame that nobody is waiting for. All that a quick command has to say then leaves in one write."""
        self._add(frame, LINGER_SECONDS)

    def tell(self, stream: int, report: Report) -> None:
        self.send(report_frame(stream, report))

    def _add(self, frame: Frame, delay: float) -> None:
        if not delay or not self._unsent:
            self.loop.set_timer(self, delay, self._flush)
        self._unsent += frame.encode()
        if len(self._unsent) >= CHUNK:
            self._flush()

    def _flush(self) -> None:
        # This may block, which is safe: the host always reads.
        while self._unsent:
            del self._unsent[: os.write(1, self._unsent)]

    def _receive(self) -> None:
        data = os.read(0, WINDOW)
        if not data:
            os._exit(0)  # the host is gone; the kernel ends every other process along with PID 1
        for frame in self._decoder.feed(data):
            if frame.kind is Kind.MESSAGE:
                self._on_message(frame.stream, read_request(frame))
            elif frame.stream in self.streams:
                self.streams[frame.stream](frame)


class Stream:
    """Sends the host what `source` gives, and writes what the host sends to `sink`. It owns both."""

    def __init__(self, channel: Channel, number: int, source: int | None, sink: int | None) -> None:
        self._channel = channel
        self._loop = channel.loop
        self._number = number
        self._source = source
        self._sink = sink
        self._credit = WINDOW
        self._last_bytes: int | None = None
        self._pending = bytearray()
        self._written = 0
        self._host_done = False
        channel.streams[number] = self.handle
        for fd in (source, sink):
            if fd is not None:
                os.set_blocking(fd, False)
        if source is not None:
            self._loop.watch(source, READABLE, self._read)

    def handle(self, frame: Frame) -> None:
        if frame.kind is Kind.CREDIT:
            self._credit += read_credit(frame)
            self._read()
        elif frame.kind is Kind.DATA:
            if self._sink is not None:
                self._pending += frame.payload
                self._write()
        elif frame.kind is Kind.CLOSE and not self._host_done:
            self.reset()
        else:
            self._host_done = True
            if frame.kind is Kind.CLOSE:
                self._end_source()
            self._write()

    def finish(self) -> None:
        """Sends what the source holds now, then EOF, even if some process still has it open."""
        self._last_bytes = PIPE_CAPACITY
        self._read()

    def reset(self) -> None:
        self._end_source()
        self._end_sink()

    def on_failure(self) -> None:
        """The sink takes no more. A program that closes its input may still have output."""
        self._channel.send(Frame(Kind.STOP, self._number))
        self._end_sink()

    def on_sink_end(self) -> None:
        """Called before the sink is closed."""

    def on_gone(self) -> None:
        """Called once both descriptors are closed."""

    def _read(self) -> None:
        while self._source is not None:
            if not self._credit:
                self._loop.unwatch(self._source)
                return
            self._loop.watch(self._source, READABLE, self._read)
            try:
                data = os.read(self._source, min(self._credit, CHUNK))
            except BlockingIOError:
                if self._last_bytes is None:
                    return
                data = b""
            except OSError:  # a reset socket, or a terminal whose programs are gone
                self.on_failure()
                data = b""
            if data:
                self._credit -= len(data)
                self._channel.send(Frame(Kind.DATA, self._number, data))
                if self._last_bytes is None:
                    return
                self._last_bytes -= len(data)
            if not data or (self._last_bytes or 0) < 0:
                self._channel.send(Frame(Kind.EOF, self._number))
                self._end_source()

    def _write(self) -> None:
        if self._sink is None:
            return
        try:
            written = os.write(self._sink, self._pending) if self._pending else 0
        except BlockingIOError:
            written = 0
        except OSError:
            self.on_failure()
            return
        del self._pending[:written]
        self._written += written
        if self._written >= WINDOW // 4:
            self._channel.send(credit_frame(self._number, self._written))
            self._written = 0
        if self._pending:
            self._loop.watch(self._sink, WRITABLE, self._write)
        elif self._host_done:
            self._end_sink()
        else:
            self._loop.unwatch(self._sink)

    def _end_source(self) -> None:
        if self._source is not None:
            source, self._source = self._source, None
            self._release(source)

    def _end_sink(self) -> None:
        if self._sink is not None:
            self.on_sink_end()
            sink, self._sink = self._sink, None
            self._pending.clear()
            self._release(sink)

    def _release(self, fd: int) -> None:
        self._loop.unwatch(fd)
        os.close(fd)
        if self._source is None and self._sink is None:
            del self._channel.streams[self._number]
            self.on_gone()
