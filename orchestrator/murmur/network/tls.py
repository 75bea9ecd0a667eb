"""TLS over any `ByteStream`. A stream of the channel is no socket, so asyncio's own TLS cannot be laid over it."""

import asyncio
import ssl
from contextlib import suppress

from murmur.network.streams import ByteStream
from murmur_sandbox.protocol import CHUNK


class TlsStream:
    """The plain bytes of a TLS connection, as a `ByteStream`. Call `handshake` first."""

    def __init__(self, stream: ByteStream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """With a `server_name`, this end is the client. With none, it is the server."""
        self._stream = stream
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._writing = asyncio.Lock()
        self._ending: asyncio.Task[None] | None = None
        self.at_eof = False

    async def handshake(self) -> None:
        """Raises OSError, such as ssl.SSLCertVerificationError."""
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                await self._fill()
            else:
                return await self._flush()

    async def read(self) -> bytes:
        while not (data := self._decrypt()) and not self.at_eof:
            await self._fill()
        return data

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    def write_eof(self) -> None:
        self._ending = self._ending or asyncio.create_task(self._end())

    async def drain(self) -> None:
        """Waits until the end that `write_eof` began has been sent."""
        if self._ending:
            await self._ending

    def close(self) -> None:
        if self._ending:
            self._ending.cancel()
        self._stream.close()

    def _decrypt(self) -> bytes:
        pieces = []
        try:
            while piece := self._tls.read(CHUNK):
                pieces.append(piece)
            self.at_eof = True
        except ssl.SSLWantReadError:
            pass
        except (ssl.SSLZeroReturnError, ssl.SSLEOFError):  # many peers just hang up, and HTTP has its own lengths
            self.at_eof = True
        return b"".join(pieces)

    async def _fill(self) -> None:
        if data := await self._stream.read():
            self._incoming.write(data)
        else:
            self._incoming.write_eof()

    async def _flush(self) -> None:
        async with self._writing:
            if data := self._outgoing.read():
                await self._stream.write(data)

    async def _end(self) -> None:
        with suppress(ssl.SSLError):  # it would wait for the peer's own end
            self._tls.unwrap()
        with suppress(OSError):
            await self._flush()
            self._stream.write_eof()
