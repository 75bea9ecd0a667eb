"""A two-way stream of bytes, whether it is a socket or a stream of the channel."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

from murmur_sandbox.protocol import CHUNK, WINDOW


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


class _Reader(asyncio.StreamReader):
    """A reader that gives what arrived before a reset first, since that is often the server's reason for it."""

    failure: BaseException | None = None

    def set_exception(self, exc: BaseException) -> None:
        self.failure = exc
        self.feed_eof()


class _Protocol(asyncio.StreamReaderProtocol):
    """Also gives the reader what the socket still holds when a write fails, which asyncio would drop."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = transport.get_extra_info("socket")
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        with suppress(OSError):
            while exc and (data := os.read(self._socket.fileno(), CHUNK)):
                self.data_received(data)
        super().connection_lost(exc)


class SocketStream:
    """A `ByteStream` over a socket of the host."""

    def __init__(self, reader: _Reader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def connect(cls, host: str, port: int) -> "SocketStream":
        return await cls._open(host=host, port=port)

    @classmethod
    async def of(cls, connected: socket.socket) -> "SocketStream":
        return await cls._open(sock=connected)

    @classmethod
    async def _open(cls, **where: Any) -> "SocketStream":
        loop = asyncio.get_running_loop()
        reader = _Reader(limit=CHUNK)
        transport, protocol = await loop.create_connection(lambda: _Protocol(reader), **where)
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    @classmethod
    async def listen(cls, host: str, port: int, on_accept: Callable[["SocketStream"], None]) -> asyncio.Server:
        def connection() -> _Protocol:
            reader = _Reader(limit=CHUNK)
            return _Protocol(reader, lambda _, writer: on_accept(cls(reader, writer)))

        return await asyncio.get_running_loop().create_server(connection, host, port)

    @property
    def at_eof(self) -> bool:
        return self._reader.at_eof()

    async def read(self) -> bytes:
        data = await self._reader.read(WINDOW)  # all that it holds, which spares a copy
        if not data and self._reader.failure:
            raise ConnectionResetError(str(self._reader.failure))
        return data

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    def write_eof(self) -> None:
        self._writer.write_eof()

    def close(self) -> None:
        self._writer.close()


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
