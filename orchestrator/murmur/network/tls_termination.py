"""Opens a client's TLS, so that the gate can read its requests. A client that cannot do with that is told why."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from murmur.network.dialer import Dialer
from murmur.network.entries import Destination
from murmur.network.policy import Reason
from murmur.network.sniffing import SniffedProtocol
from murmur.network.streams import ByteStream, Lookahead
from murmur.network.tls import TlsStream

# A client that pins a key leaves at once. One that leaves later had opened a spare connection, as browsers do.
PINNING_SECONDS = 1

_HTTP_1 = {b"http/1.1", b"http/1.0"}
_HTTP_2_PREFACE = b"PRI * HTTP/2.0"


@asynccontextmanager
async def opened_tls(
    client: ByteStream, hello: SniffedProtocol, destination: Destination, dialer: Dialer
) -> AsyncIterator[Lookahead]:
    """Answers a ClientHello in the server's name, and gives the plain stream. Raises DeniedError."""
    if hello.inner_protocols and not _HTTP_1.intersection(hello.inner_protocols):
        raise dialer.deny(destination, Reason.NEEDS_HTTP2 if b"h2" in hello.inner_protocols else Reason.MALFORMED)
    with closing(TlsStream(client, dialer.trust.context_for(destination.host))) as tls:
        plain = Lookahead(tls)
        if (first := await _first_bytes(tls)) == b"":
            raise dialer.deny(destination, Reason.CERTIFICATE_REFUSED)
        if first and first.startswith(_HTTP_2_PREFACE):
            raise dialer.deny(destination, Reason.NEEDS_HTTP2)
        plain.unread(first or b"")
        yield plain
        await tls.drain()


async def _first_bytes(tls: TlsStream) -> bytes | None:
    """Does the handshake. Returns `b""` if the client then leaves, and None if it takes its time."""
    try:
        await tls.handshake()
        with suppress(TimeoutError):
            async with asyncio.timeout(PINNING_SECONDS):
                return await tls.read()
    except (ssl.SSLError, ConnectionError):
        return b""
    return None
