"""One connection from the sandbox, from its first byte to its last, in whichever protocol it speaks."""

from contextlib import closing
from dataclasses import replace

import h11

from murmur.network import socks
from murmur.network.dialer import DeniedError, Dialer, Link, UnreachableError
from murmur.network.entries import DEFAULT_PORTS, Destination
from murmur.network.http import HttpExchange
from murmur.network.streams import Lookahead
from murmur.network.tunnel import serve_tunnel


async def serve_client(client: Lookahead, leads_to: Destination | None, dialer: Dialer) -> None:
    """With no `leads_to`, it came to the proxy's listener, and says itself where it is going."""
    with closing(client):
        try:
            link = await (_direct(client, leads_to, dialer) if leads_to else _proxy(client, dialer))
            if link:
                await serve_tunnel(client, link, dialer)
        except* (OSError, DeniedError, UnreachableError, h11.ProtocolError):
            pass  # closing without an EOF resets the client


async def _direct(client: Lookahead, destination: Destination, dialer: Dialer) -> Link | None:
    if destination.port == DEFAULT_PORTS["http"] and dialer.proxy_for(destination):
        # Proxies seldom tunnel to this port.
        return await HttpExchange(client, dialer, replace(destination, scheme="http")).serve()
    return await dialer.open(destination)


async def _proxy(client: Lookahead, dialer: Dialer) -> Link | None:
    first = await client.read()
    client.unread(first)
    if first[:1] == bytes([socks.VERSION]):
        return await socks.serve_socks(client, dialer)
    return await HttpExchange(client, dialer).serve()
