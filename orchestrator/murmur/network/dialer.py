"""The only code that opens a socket for a capsule. It asks the policy first, and tells the batcher."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from ipaddress import ip_address

from murmur.network.batcher import NetworkEventBatcher
from murmur.network.entries import Destination
from murmur.network.hosts import LOCALHOST, LOCALHOST_ADDRESSES, Address, as_address, is_loopback
from murmur.network.loopback import HOSTNAME
from murmur.network.policy import Policy, Reason, Verdict
from murmur.network.proxies import Proxy, proxy_for
from murmur.network.streams import ByteStream, Dial, Lookahead, SocketStream
from murmur.trace.events import Network

CONNECT_SECONDS = 30
NEXT_ADDRESS_SECONDS = 4  # for each address but the last, so that a dead IPv6 route costs little


class DeniedError(Exception):
    """Already in the batcher. Its text is for the client."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(f"the network policy refused {verdict.destination}: {Reason(str(verdict.reason)).explanation}")


class UnreachableError(Exception):
    """The policy allows it, but the connection could not be made."""


class Link:
    """An open connection, which counts its bytes. With no verdict, it leads to the capsule's own server."""

    def __init__(self, wire: ByteStream, destination: Destination, verdict: Verdict | None = None) -> None:
        self.destination = destination
        self.verdict = verdict
        self.plain_proxy: Proxy | None = None  # if set, requests must be in a proxy's form
        self.on_close: Callable[[], None] | None = None
        self.sent = 0
        self.received = 0
        self._wire = wire

    @property
    def at_eof(self) -> bool:
        return self._wire.at_eof

    async def read(self) -> bytes:
        data = await self._wire.read()
        self.received += len(data)
        return data

    async def write(self, data: bytes) -> None:
        self.sent += len(data)
        await self._wire.write(data)

    def write_eof(self) -> None:
        self._wire.write_eof()

    def close(self) -> None:
        self._wire.close()
        report, self.on_close = self.on_close, None
        if report:
            report()


class Dialer:
    def __init__(self, policy: Policy, batcher: NetworkEventBatcher, dial_inside: Dial) -> None:
        self.policy = policy
        self._batcher = batcher
        self._dial_inside = dial_inside

    def deny(self, destination: Destination, reason: Reason | None) -> DeniedError:
        verdict = Verdict(destination, reason=reason)
        self._batcher.deny(verdict)
        return DeniedError(verdict)

    def require(self, destination: Destination) -> Verdict:
        verdict = self.policy.check(destination)
        if not verdict.allowed:
            raise self.deny(destination, verdict.reason)
        return verdict

    def proxy_for(self, destination: Destination) -> Proxy | None:
        return None if destination.host in self.policy.pins else proxy_for(destination, os.environ)

    async def open(self, destination: Destination, *, tls: bool = False) -> Link:
        """With `tls`, the gate speaks TLS for a client that sent it an https URL in the clear."""
        if link := await self._open_inside(destination):
            return link
        verdict = self.require(destination)
        sink, started = self._batcher.current_sink(), time.monotonic()

        def record(link: Link | None, error: str | None = None) -> None:
            event = Network(
                decision="allowed",
                host=destination.host,
                port=destination.port,
                scheme=(link.destination if link else destination).scheme,
                rule=verdict.entry.text if verdict.entry else None,
                duration_ms=round((time.monotonic() - started) * 1000),
                error=error,
            )
            if link:
                event = replace(event, bytes_sent=link.sent, bytes_received=link.received)
            self._batcher.allow(event, sink)

        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                link = await self._open_outside(verdict, tls)
        except OSError as error:
            record(None, _describe(error))
            raise UnreachableError(f"cannot reach {destination}: {_describe(error)}") from None
        except asyncio.CancelledError:
            record(None, "abandoned")
            raise
        link.on_close = lambda: record(link)
        return link

    async def _open_inside(self, destination: Destination) -> Link | None:
        """A loopback port that is not listed is the sandbox's own."""
        host, port = destination.host, destination.port
        is_own_name = host in (LOCALHOST, HOSTNAME) or host.endswith(f".{LOCALHOST}")
        if not (is_own_name or is_loopback(host)) or not port or self.policy.check(Destination(host, port)).allowed:
            return None
        for address in LOCALHOST_ADDRESSES if is_own_name else (host,):
            try:
                return Link(await self._dial_inside(address, port), destination)
            except OSError:
                continue
        return None

    async def _open_outside(self, verdict: Verdict, tls: bool) -> Link:
        destination = verdict.destination
        proxy = self.proxy_for(destination)
        socket_wire = await (proxy.connect() if proxy else self._connect(verdict))
        wire = Lookahead(socket_wire)
        link = Link(wire, destination, verdict)
        try:
            if proxy and destination.scheme == "http":
                link.plain_proxy = proxy
            elif proxy:
                await proxy.open_tunnel(wire, destination)
            if tls:
                await socket_wire.start_tls(destination.host)
        except BaseException:
            link.close()
            raise
        return link

    async def _connect(self, verdict: Verdict) -> SocketStream:
        """Resolves once, and connects to an address that was checked, so that DNS cannot change its answer."""
        destination = verdict.destination
        assert destination.port
        verdicts = {each: self.policy.check_address(verdict, each) for each in await self._resolve(destination.host)}
        usable = [str(address) for address, each in verdicts.items() if each.allowed]
        if not usable:
            raise self.deny(destination, next(iter(verdicts.values())).reason)
        for address in usable[:-1]:
            try:
                async with asyncio.timeout(NEXT_ADDRESS_SECONDS):
                    return await SocketStream.connect(address, destination.port)
            except OSError:
                continue
        return await SocketStream.connect(usable[-1], destination.port)

    async def _resolve(self, host: str) -> list[Address]:
        if address := self.policy.pins.get(host) or as_address(host):
            return [address]
        if host == LOCALHOST:
            return list(map(ip_address, LOCALHOST_ADDRESSES))
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return sorted((ip_address(each[4][0]) for each in found), key=lambda address: address.version)


def _describe(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, socket.gaierror):
        return "the name does not resolve"
    return os.strerror(error.errno).lower() if type(error).__module__ == "builtins" and error.errno else str(error)
