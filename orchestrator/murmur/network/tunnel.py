"""A connection to one allowed place. Its opening is checked; TLS is then passed on, never opened."""

import asyncio
from contextlib import closing
from dataclasses import replace

from murmur.network.dialer import Dialer, Link
from murmur.network.entries import DEFAULT_PORTS
from murmur.network.hosts import fold_host
from murmur.network.http import HttpExchange
from murmur.network.policy import Reason
from murmur.network.sniffing import SniffedProtocol, looks_like_tls, sniff_protocol
from murmur.network.streams import Lookahead, pump, splice, upload

PATIENCE_SECONDS = 0.05  # for the rest of a first line, before it is taken for a protocol that has no lines


async def serve_tunnel(client: Lookahead, link: Link, dialer: Dialer) -> None:
    with closing(link):
        if link.verdict is None:
            await splice(client, link)
            return
        async with asyncio.TaskGroup() as both:
            download = both.create_task(pump(link, client))  # in SSH, SMTP and MySQL the server speaks first
            opening = await _watch_opening(client, link, dialer)
            if opening and opening.protocol == "http":
                download.cancel()
            else:
                if opening:
                    _check(opening, link, dialer)
                await upload(client, link)
                return
        link.destination = replace(link.destination, scheme="http")
        await HttpExchange(client, dialer, link.destination, link).serve()


async def _watch_opening(client: Lookahead, link: Link, dialer: Dialer) -> SniffedProtocol | None:
    """None if the client closed without a word. What was read and not yet sent is put back."""
    seen, sent = b"", 0
    while (opening := sniff_protocol(seen)) is None:
        impatient = len(seen) > sent and not looks_like_tls(seen) and _takes_any_protocol(link, dialer)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS if impatient else None):
                more = await client.read()
        except TimeoutError:
            await link.write(seen[sent:])
            sent = len(seen)
            continue
        if not more:
            opening = SniffedProtocol("tcp") if seen else None
            break
        seen += more
    if sent and opening and opening.protocol != "tcp":  # a request sent slowly, to slip past the check
        raise dialer.deny(link.destination, Reason.MALFORMED)
    client.unread(seen[sent:])
    return opening


def _takes_any_protocol(link: Link, dialer: Dialer) -> bool:
    """Many sites share one address on ports 80 and 443, so there an unknown protocol needs `host:port`."""
    destination = replace(link.destination, scheme="tcp")
    shared = destination.port in DEFAULT_PORTS.values()
    return any(entry.matches(destination) and (entry.port or not shared) for entry in dialer.policy.entries)


def _check(opening: SniffedProtocol, link: Link, dialer: Dialer) -> None:
    if opening.protocol == "malformed":
        raise dialer.deny(link.destination, Reason.MALFORMED)
    destination = link.destination = replace(link.destination, scheme=opening.protocol)
    if opening.protocol == "tcp" and not _takes_any_protocol(link, dialer):
        raise dialer.deny(destination, Reason.SCHEME)
    dialer.require(destination)
    if opening.server_name is not None:
        try:
            name = fold_host(opening.server_name)
        except ValueError:
            raise dialer.deny(destination, Reason.MALFORMED) from None
        dialer.require(replace(destination, host=name))
