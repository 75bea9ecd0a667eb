"""A two-way stream of bytes, whether it is a socket or a stream of the channel."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, cast

from murmur_sandbox.protocol import CHUNK, WINDOW

MAX_PIECES = 1024  # held unread, since each costs memory beyond its bytes


class ByteStream(Protocol):
    """A two-way stream of bytes. Each method raises OSError once the other end is gone."""

    @property
    def at_eof(self) -> bool: ...

    async def read(self) -> bytes:
        """Returns some bytes, or `b""` at the end. Cancelling it loses nothing."""

    async def write(self, data: bytes) -> None:
        """Sends the bytes, and waits while the other end is behind."""

    def write_eof(self) -> None: ...

    def close(self) -> None: ...


class SocketStream(asyncio.Protocol):
    """A `ByteStream` over a socket of the host. Unlike asyncio's streams, it passes what arrives on without a copy.

    It gives what arrived before a reset first, since that is often the server's reason for it.
    """

    _transport: asyncio.Transport

    def __init__(self, on_connect: Callable[["SocketStream"], None] = lambda _: None) -> None:
        self._on_connect = on_connect
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._has_ended = False
        self._failure: Exception | None = None
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()

    @classmethod
    async def connect(cls, host: str, port: int) -> "SocketStream":
        return (await asyncio.get_running_loop().create_connection(cls, host, port))[1]

    @classmethod
    async def of(cls, connected: socket.socket) -> "SocketStream":
        return (await asyncio.get_running_loop().create_connection(cls, sock=connected))[1]

    @classmethod
    async def listen(cls, host: str, port: int, on_accept: Callable[["SocketStream"], None]) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(lambda: cls(on_accept), host, port)

    @property
    def at_eof(self) -> bool:
        return self._has_ended and not self._unread

    async def read(self) -> bytes:
        while not self._unread and not self._has_ended:
            self._readable.clear()
            await self._readable.wait()
        if not self._unread and self._failure:
            raise ConnectionResetError(str(self._failure))
        data, self._unread, self._unread_bytes = b"".join(self._unread), [], 0
        self._transport.resume_reading()
        return data

    async def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)
        if self._transport.is_closing():  # also if that write has just failed
            raise ConnectionResetError("the connection is lost")
        await self._writable.wait()
        if self._failure:
            raise ConnectionResetError(str(self._failure))

    def write_eof(self) -> None:
        self._transport.write_eof()

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._on_connect(self)

    def data_received(self, data: bytes) -> None:
        self._unread.append(data)
        self._unread_bytes += len(data)
        self._readable.set()
        if self._unread_bytes > WINDOW // 2 or len(self._unread) > MAX_PIECES:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._has_ended = True
        self._readable.set()
        return True  # the other direction stays open

    def connection_lost(self, exc: Exception | None) -> None:
        with suppress(OSError):  # when a write fails, asyncio would drop what the socket still holds
            while exc and (data := os.read(self._transport.get_extra_info("socket").fileno(), CHUNK)):
                self._unread.append(data)
        self._failure = exc
        self.eof_received()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


Dial = Callable[[str, int], Awaitable[ByteStream]]  # connects from inside a sandbox


class Lookahead:
    """A `ByteStream` whose first bytes can be examined, and then put back."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._buffer = b""
        self.write, self.write_eof, self.close = stream.write, stream.write_eof, stream.close

    @property
    def at_eof(self) -> bool:
        return not self._buffer and self._stream.at_eof

    def unread(self, data: bytes) -> None:
        self._buffer = data + self._buffer

    async def read(self) -> bytes:
        buffered, self._buffer = self._buffer, b""
        return buffered or await self._stream.read()

    async def read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await self.read()):
                raise ConnectionResetError("closed in mid-message")
            data += more
        self.unread(data[size:])
        return data[:size]


async def pump(source: ByteStream, sink: ByteStream) -> None:
    """Copies one direction to its end, and passes the end on."""
    while data := await source.read():
        await sink.write(data)
    sink.write_eof()


async def splice(client: ByteStream, server: ByteStream) -> None:
    """Copies both directions between a client and a server, until both have ended."""
    async with asyncio.TaskGroup() as both:
        both.create_task(pump(server, client))
        await upload(client, server)


async def upload(client: ByteStream, server: ByteStream) -> None:
    """Copies from client to server like `pump`, but a failed write is no error: the server may still be answering."""
    while data := await client.read():
        try:
            await server.write(data)
        except OSError:
            return
    try:
        server.write_eof()
    except OSError:
        return
