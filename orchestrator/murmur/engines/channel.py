"""The host's end of the channel. Nothing that arrives is trusted: each rule of the protocol is checked."""

import asyncio
import errno
import itertools
import os
from collections.abc import Callable
from typing import TypeVar

from murmur.engines.contract import Attachment
from murmur_sandbox import protocol
from murmur_sandbox.protocol import CHUNK, WINDOW, Frame, Kind, ProtocolError, Report, Request

MAX_BACKLOG = 128 << 20  # a chunk from every connection is less; more means that the sandbox is not reading
PAUSE_BYTES = 4096
MAX_UNREAD_MESSAGES = 2  # Started and Exited

M = TypeVar("M")


class Stream:
    """One numbered stream of the channel. It is a `ByteStream`, and it also carries messages."""

    def __init__(self, channel: "Channel", number: int) -> None:
        self.number = number
        self.unread = bytearray()
        self.received = 0
        self._channel = channel
        self._messages: list[Report] = []
        self._room = WINDOW  # what the sandbox may still send
        self._consumed = 0
        self._credit = WINDOW
        self._ended = False
        self._closed = False
        self._stopped = False  # the sandbox takes no more data
        self._changed = asyncio.Event()

    @property
    def at_eof(self) -> bool:
        return (self._ended or self._closed) and not self.unread

    @property
    def is_complete(self) -> bool:
        """Whether all its data has arrived, so that no read has to wait."""
        return self._ended

    @property
    def has_message(self) -> bool:
        return bool(self._messages)

    async def read(self) -> bytes:
        await self._until(lambda: self.unread or self._ended)
        data = bytes(self.unread)
        self.unread.clear()
        self._consumed += len(data)
        if self._consumed >= WINDOW // 4 and not self._ended:
            self._send(protocol.credit_frame(self.number, self._consumed))
            self._room += self._consumed
            self._consumed = 0
        return data

    async def write(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            await self._channel.attachment.drain()
            await self._until(lambda: self._stopped or (self._credit and not self._closed))
            if self._stopped:
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
            size = min(self._credit, CHUNK, len(data) - sent)
            self._credit -= size
            self._send(Frame(Kind.DATA, self.number, data[sent : sent + size]))
            sent += size

    def write_eof(self) -> None:
        self._send(Frame(Kind.EOF, self.number))

    def tell(self, request: Request) -> None:
        self._send(protocol.request_frame(self.number, request))

    async def expect(self, kind: type[M]) -> M:
        await self._until(lambda: self._messages)
        message = self._messages.pop(0)
        if not isinstance(message, kind):
            raise self._channel.fail(f"{type(message).__name__} in place of {kind.__name__}")
        return message

    def close(self) -> None:
        self._send(Frame(Kind.CLOSE, self.number))
        self.abandon()

    def abandon(self) -> None:
        """Closes this end, and does not tell the sandbox."""
        self._closed = True
        self._channel.streams.pop(self.number, None)
        self._changed.set()

    def handle(self, frame: Frame) -> None:
        if frame.kind is Kind.DATA:
            self._room -= len(frame.payload)
            if self._room < 0 or self._ended:
                raise ProtocolError("more data than there was room for")
            self.unread += frame.payload
            self.received += len(frame.payload)
        elif frame.kind is Kind.CREDIT:
            self._credit += protocol.read_credit(frame)
            if self._credit > WINDOW:
                raise ProtocolError("credit for data that was never sent")
        elif frame.kind is Kind.MESSAGE:
            self._messages.append(protocol.read_report(frame, (protocol.Started, protocol.Exited, protocol.Dialed)))
            if len(self._messages) > MAX_UNREAD_MESSAGES or self.number % 2 == 0:
                raise ProtocolError("a message that nothing asked for")
        elif frame.kind is Kind.EOF:
            self._ended = True
        elif frame.kind is Kind.STOP:
            self._stopped = True
        else:
            self.abandon()
        self._changed.set()

    def _send(self, frame: Frame) -> None:
        if not self._closed:
            self._channel.send(frame)

    async def _until(self, ready: Callable[[], object]) -> None:
        while not ready():
            if self._closed:
                raise ConnectionResetError("the sandbox closed the stream")
            self._changed.clear()
            await self._changed.wait()


class Channel:
    """Carries numbered streams over a sandbox's stdin and stdout.

    `on_message` gets each message on stream 0, and each that opens a stream, with that stream.
    """

    def __init__(self, attachment: Attachment, on_message: Callable[[Report, Stream | None], None]) -> None:
        self.attachment = attachment
        self.streams: dict[int, Stream] = {}
        self.violation: str | None = None
        self._on_message = on_message
        self._numbers = itertools.count(1, 2)
        self._newest_accepted = 0
        protocol.keep_buffers_mapped()
        self._reading = asyncio.create_task(self._read())

    @property
    def is_open(self) -> bool:
        return not self._reading.done()

    def open(self) -> Stream:
        stream = Stream(self, next(self._numbers))
        self.streams[stream.number] = stream
        if not self.is_open:
            stream.abandon()
        return stream

    def send(self, frame: Frame) -> None:
        if self.attachment.backlog > MAX_BACKLOG:
            self.fail("requests while reading none of the answers")
        elif self.is_open:
            self.attachment.write(frame.encode())

    def fail(self, violation: str) -> ConnectionError:
        """Ends the channel because the sandbox sent `violation`."""
        self.violation = self.violation or violation
        self.close()
        return ConnectionResetError(violation)

    def close(self) -> None:
        self._reading.cancel()

    async def wait_closed(self) -> None:
        """Waits for the channel's end. Raises what `on_message` raised, if anything."""
        await asyncio.wait([self._reading])
        if not self._reading.cancelled():
            self._reading.result()

    async def _read(self) -> None:
        decoder, since_pause = protocol.FrameDecoder(), 0
        try:
            while data := await self.attachment.read():
                for frame in decoder.feed(data):
                    self._dispatch(frame)
                if (since_pause := since_pause + len(data)) > PAUSE_BYTES:  # a flood must not hold up other sessions
                    since_pause = 0
                    await asyncio.sleep(0)
        except ProtocolError as error:
            self.violation = str(error)
        finally:
            for stream in list(self.streams.values()):
                stream.abandon()

    def _dispatch(self, frame: Frame) -> None:
        if stream := self.streams.get(frame.stream):
            stream.handle(frame)
        elif frame.stream == 0:
            if frame.kind is not Kind.MESSAGE:
                raise ProtocolError("data on the control stream")
            self._on_message(protocol.read_report(frame, (protocol.Ready, protocol.Idle, protocol.Lookup)), None)
        elif frame.kind is Kind.MESSAGE and frame.stream % 2 == 0:
            if frame.stream <= self._newest_accepted:
                raise ProtocolError("a stream number that was used before")
            self._newest_accepted = frame.stream
            stream = self.streams[frame.stream] = Stream(self, frame.stream)
            self._on_message(protocol.read_report(frame, (protocol.Accepted,)), stream)
        # Anything else crossed with our closing of its stream.
