"""Serves one connection from the sandbox, from its first byte to its last, in whichever protocol it speaks.

The first bytes of a tunnel are checked against the policy. TLS is then passed on as it is, unless the gate is to read
the requests in it.
"""

import asyncio
from contextlib import closing
from dataclasses import replace

import h11

from murmur.network import socks
from murmur.network.dialer import Dialer
from murmur.network.entries import DEFAULT_PORTS, Destination
from murmur.network.hosts import normalize_host
from murmur.network.http import HttpExchange
from murmur.network.internet import host_proxy
from murmur.network.policy import Reason
from murmur.network.sniffing import SniffedProtocol, looks_like_tls, sniff_protocol
from murmur.network.streams import Lookahead, pump, splice, upload
from murmur.network.tls_termination import opened_tls
from murmur.network.upstream import DeniedError, UnreachableError, Upstream

SNIFF_SECONDS = 0.05  # for the rest of a first line, before it is taken for a protocol that has no lines


async def serve_client(client: Lookahead, leads_to: Destination | None, dialer: Dialer) -> None:
    """Serves a connection until it ends.

    With no `leads_to`, it came to the proxy port, and itself says where it is going.
    """
    with closing(client):
        try:
            upstream = await (_serve_direct(client, leads_to, dialer) if leads_to else _serve_proxy(client, dialer))
            if upstream:
                await _serve_tunnel(client, upstream, dialer)
        except* (OSError, DeniedError, UnreachableError, h11.ProtocolError):
            pass  # closing without an EOF resets the client


async def _serve_direct(client: Lookahead, destination: Destination, dialer: Dialer) -> Upstream | None:
    if destination.port == DEFAULT_PORTS["http"] and host_proxy(dialer.policy, destination):
        # Proxies seldom tunnel to this port.
        return await HttpExchange(client, dialer, replace(destination, scheme="http")).serve()
    return await dialer.open(destination)


async def _serve_proxy(client: Lookahead, dialer: Dialer) -> Upstream | None:
    first = await client.read()
    client.unread(first)
    if first[:1] == bytes([socks.VERSION]):
        return await socks.serve_socks(client, dialer)
    return await HttpExchange(client, dialer).serve()


async def _serve_tunnel(client: Lookahead, upstream: Upstream, dialer: Dialer) -> None:
    """Carries a tunnel's bytes, once its first ones have passed the policy.

    Plain HTTP, and TLS that is opened, are checked request by request.
    """
    with closing(upstream):
        if upstream.verdict is None:
            await splice(client, upstream)
            return
        async with asyncio.TaskGroup() as both:
            download = both.create_task(pump(upstream, client))  # in SSH, SMTP and MySQL the server speaks first
            sniffed = await _sniff_client(client, upstream, dialer)
            if not sniffed or not _check_sniffed(sniffed, upstream, dialer):
                await upload(client, upstream)
                return
            download.cancel()
        destination = upstream.destination
        if sniffed.protocol == "http":
            await HttpExchange(client, dialer, destination, upstream).serve()
        else:
            upstream.on_close = None  # each request is recorded in its place
            async with opened_tls(client, sniffed, destination, dialer) as plain:
                await HttpExchange(plain, dialer, destination, upstream).serve()


async def _sniff_client(client: Lookahead, upstream: Upstream, dialer: Dialer) -> SniffedProtocol | None:
    """Reads until the client's protocol is known. Returns None if it closed without sending anything.

    What was read and not yet sent upstream is put back.
    """
    seen, sent = b"", 0
    while (sniffed := sniff_protocol(seen)) is None:
        may_time_out = len(seen) > sent and not looks_like_tls(seen) and _takes_any_protocol(upstream, dialer)
        try:
            async with asyncio.timeout(SNIFF_SECONDS if may_time_out else None):
                more = await client.read()
        except TimeoutError:
            await upstream.write(seen[sent:])
            sent = len(seen)
            continue
        if not more:
            sniffed = SniffedProtocol("tcp") if seen else None
            break
        seen += more
    if sent and sniffed and sniffed.protocol != "tcp":  # a request sent slowly, to evade the check
        raise dialer.deny(upstream.destination, Reason.MALFORMED)
    client.unread(seen[sent:])
    return sniffed


def _takes_any_protocol(upstream: Upstream, dialer: Dialer) -> bool:
    """Whether the policy allows an unknown protocol here.

    Many sites share one address on ports 80 and 443, so there it needs a `host:port` entry.
    """
    destination = replace(upstream.destination, scheme="tcp")
    shared = destination.port in DEFAULT_PORTS.values()
    return any(entry.matches(destination) and (entry.port or not shared) for entry in dialer.policy.entries)


def _check_sniffed(sniffed: SniffedProtocol, upstream: Upstream, dialer: Dialer) -> bool:
    """Returns whether the tunnel is to be served as HTTP requests, and not as bytes.

    Raises DeniedError unless the policy allows the sniffed protocol, and the server name that it carries.
    """
    if sniffed.protocol == "malformed":
        raise dialer.deny(upstream.destination, Reason.MALFORMED)
    destination = upstream.destination = replace(upstream.destination, scheme=sniffed.protocol)
    if sniffed.protocol == "http":
        return True
    if sniffed.protocol == "tcp" and not _takes_any_protocol(upstream, dialer):
        raise dialer.deny(destination, Reason.SCHEME)
    dialer.require(destination)
    if sniffed.server_name is not None:
        try:
            name = normalize_host(sniffed.server_name)
        except ValueError:
            raise dialer.deny(destination, Reason.MALFORMED) from None
        dialer.require_name(destination, name)
    return dialer.reads_requests(destination)
