"""The route to the internet: the only code that opens a socket for a capsule."""

import asyncio
import os
import socket
from ipaddress import ip_address

from murmur.network.entries import Destination
from murmur.network.hosts import LOCALHOST, LOCALHOST_ADDRESSES, Address, as_address
from murmur.network.policy import Policy, Verdict
from murmur.network.proxies import Proxy, proxy_for
from murmur.network.streams import Lookahead, SocketStream
from murmur.network.upstream import DeniedError, Upstream

NEXT_ADDRESS_SECONDS = 4  # for each address but the last, so that a dead IPv6 route costs little


def host_proxy(policy: Policy, destination: Destination) -> Proxy | None:
    """The host's proxy for a destination, if it has one. A name pinned by `sandbox.hosts` is never proxied."""
    return None if destination.host in policy.pins else proxy_for(destination, os.environ)


async def open_outside(policy: Policy, verdict: Verdict) -> Upstream:
    """Connects to an allowed destination. Raises OSError, or DeniedError if its name leads where it must not."""
    destination = verdict.destination
    proxy = host_proxy(policy, destination)
    stream = Lookahead(await (proxy.connect() if proxy else _connect(policy, verdict)))
    upstream = Upstream(stream, destination, verdict)
    try:
        if proxy and destination.scheme == "http":
            upstream.plain_proxy = proxy
        elif proxy:
            await proxy.open_tunnel(stream, destination)
    except BaseException:
        upstream.close()
        raise
    return upstream


async def _connect(policy: Policy, verdict: Verdict) -> SocketStream:
    """Resolves once, and connects to an address that was checked, so that DNS cannot change its answer."""
    destination = verdict.destination
    assert destination.port
    verdicts = {each: policy.check_address(verdict, each) for each in await _resolve(policy, destination.host)}
    usable = [str(address) for address, each in verdicts.items() if each.allowed]
    if not usable:
        raise DeniedError(next(iter(verdicts.values())))
    for address in usable[:-1]:
        try:
            async with asyncio.timeout(NEXT_ADDRESS_SECONDS):
                return await SocketStream.connect(address, destination.port)
        except OSError:
            continue
    return await SocketStream.connect(usable[-1], destination.port)


async def _resolve(policy: Policy, host: str) -> list[Address]:
    if address := policy.pins.get(host) or as_address(host):
        return [address]
    if host == LOCALHOST:
        return list(map(ip_address, LOCALHOST_ADDRESSES))
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return sorted((ip_address(each[4][0]) for each in found), key=lambda address: address.version)
