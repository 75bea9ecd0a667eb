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
from murmur.network.hosts import LOCALHOST, LOCALHOST_ADDRESSES, Address, as_address, is_this_machine
from murmur.network.policy import Policy, Reason, Verdict
from murmur.network.proxies import Proxy, proxy_for
from murmur.network.streams import ByteStream, Dial, Lookahead, SocketStream
from murmur.trace.events import Network

CONNECT_SECONDS = 30
NEXT_ADDRESS_SECONDS = 4  # for each address but the last, so that a dead IPv6 route costs little


class DeniedError(Exception):
    """The policy refused a connection. The denial is already recorded, and the error's text is for the client."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(f"the network policy refused {verdict.destination}: {Reason(str(verdict.reason)).explanation}")


class UnreachableError(Exception):
    """The policy allows it, but the connection could not be made."""


class Upstream:
    """The gate's open connection to a server, which counts its bytes.

    With no verdict, the server is the capsule's own.
    """

    def __init__(self, stream: ByteStream, destination: Destination, verdict: Verdict | None = None) -> None:
        self.destination = destination
        self.verdict = verdict
        self.plain_proxy: Proxy | None = None  # if set, requests must be in a proxy's form
        self.on_close: Callable[[], None] | None = None
        self.sent = 0
        self.received = 0
        self._stream = stream

    @property
    def at_eof(self) -> bool:
        return self._stream.at_eof

    async def read(self) -> bytes:
        data = await self._stream.read()
        self.received += len(data)
        return data

    async def write(self, data: bytes) -> None:
        self.sent += len(data)
        await self._stream.write(data)

    def write_eof(self) -> None:
        self._stream.write_eof()

    def close(self) -> None:
        self._stream.close()
        report, self.on_close = self.on_close, None
        if report:
            report()


class Dialer:
    """Opens the connections that the policy allows, and records each decision."""

    def __init__(self, policy: Policy, batcher: NetworkEventBatcher, dial_inside: Dial) -> None:
        self.policy = policy
        self._batcher = batcher
        self._dial_inside = dial_inside

    def deny(self, destination: Destination, reason: Reason | None) -> DeniedError:
        """Records a denial, and returns the error for the caller to raise."""
        verdict = Verdict(destination, reason=reason)
        self._batcher.deny(verdict)
        return DeniedError(verdict)

    def require(self, destination: Destination) -> Verdict:
        """Returns the verdict on an allowed destination. For any other, records the denial and raises DeniedError."""
        verdict = self.policy.check(destination)
        if not verdict.allowed:
            raise self.deny(destination, verdict.reason)
        return verdict

    def proxy_for(self, destination: Destination) -> Proxy | None:
        """The host's proxy for a destination, if it has one. A name pinned by `sandbox.hosts` is never proxied."""
        return None if destination.host in self.policy.pins else proxy_for(destination, os.environ)

    async def open(self, destination: Destination, *, tls: bool = False) -> Upstream:
        """Connects to a destination. Raises DeniedError or UnreachableError.

        With `tls`, the gate speaks TLS for a client that sent it an https URL in the clear.
        """
        if upstream := await self._open_inside(destination):
            return upstream
        verdict = self.require(destination)
        sink, started = self._batcher.current_sink(), time.monotonic()

        def record(upstream: Upstream | None, error: str | None = None) -> None:
            event = Network(
                decision="allowed",
                host=destination.host,
                port=destination.port,
                scheme=(upstream.destination if upstream else destination).scheme,
                rule=verdict.entry.text if verdict.entry else None,
                duration_ms=round((time.monotonic() - started) * 1000),
                error=error,
            )
            if upstream:
                event = replace(event, bytes_sent=upstream.sent, bytes_received=upstream.received)
            self._batcher.allow(event, sink)

        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                upstream = await self._open_outside(verdict, tls)
        except OSError as error:
            record(None, _describe(error))
            raise UnreachableError(f"cannot reach {destination}: {_describe(error)}") from None
        except asyncio.CancelledError:
            record(None, "abandoned")
            raise
        upstream.on_close = lambda: record(upstream)
        return upstream

    async def _open_inside(self, destination: Destination) -> Upstream | None:
        """Connects to the sandbox's own server, if there is one.

        A loopback port that is not listed belongs to the sandbox.
        """
        host, port = destination.host, destination.port
        if not is_this_machine(host) or not port or self.policy.check(Destination(host, port)).allowed:
            return None
        for address in (host,) if as_address(host) else LOCALHOST_ADDRESSES:
            try:
                return Upstream(await self._dial_inside(address, port), destination)
            except OSError:
                continue
        return None

    async def _open_outside(self, verdict: Verdict, tls: bool) -> Upstream:
        destination = verdict.destination
        proxy = self.proxy_for(destination)
        socket_stream = await (proxy.connect() if proxy else self._connect(verdict))
        stream = Lookahead(socket_stream)
        upstream = Upstream(stream, destination, verdict)
        try:
            if proxy and destination.scheme == "http":
                upstream.plain_proxy = proxy
            elif proxy:
                await proxy.open_tunnel(stream, destination)
            if tls:
                await socket_stream.start_tls(destination.host)
        except BaseException:
            upstream.close()
            raise
        return upstream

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
