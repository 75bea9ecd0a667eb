"""Takes each destination through the gate's steps, and tells the batcher. No socket opens before the first three.

1. The policy judges it.
2. If the policy denies it, the user may add an entry.
3. A route connects to it: inside the sandbox, to a service of the host's or the capsule's, or to the internet.
4. Each HTTP request is checked and given to the request handlers before it is sent: see `handling`.
"""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from murmur.network.approval import LivePolicy
from murmur.network.batcher import NetworkEventBatcher, verdict_event
from murmur.network.entries import Destination, PolicyEntry, RequestLine
from murmur.network.hosts import LOCALHOST_ADDRESSES, as_address, is_same_host, is_this_machine
from murmur.network.internet import open_outside
from murmur.network.loopback import RELAY_ADDRESS
from murmur.network.policy import Policy, Reason, Verdict
from murmur.network.steps import GateSteps, NamedService, RequestHandler
from murmur.network.streams import Dial
from murmur.network.trust import Trust
from murmur.network.upstream import DeniedError, UnreachableError, Upstream
from murmur.trace.recorder import elapsed_ms

CONNECT_SECONDS = 30
SERVICES_RULE = "sandbox.services"  # what the trace names in place of an entry


class Dialer:
    """Opens what the gate's steps allow for one connection from the sandbox, and records each decision."""

    def __init__(
        self, live: LivePolicy, steps: GateSteps, trust: Trust, batcher: NetworkEventBatcher, dial_inside: Dial
    ) -> None:
        self.trust = trust
        self.used: set[PolicyEntry] = set()  # the entries that the connection owes something to
        self._live = live
        self._steps = steps
        self._batcher = batcher
        self._dial_inside = dial_inside
        self._granted_once: tuple[PolicyEntry, ...] = ()

    @property
    def policy(self) -> Policy:
        policy = self._live.current
        return replace(policy, entries=policy.entries + self._granted_once) if self._granted_once else policy

    def deny(self, destination: Destination, reason: Reason | None, request: RequestLine | None = None) -> DeniedError:
        """Records a denial, and returns the error for the caller to raise."""
        verdict = Verdict(destination, reason=reason, request=request)
        self._batcher.deny(verdict)
        return DeniedError(verdict)

    def require(self, destination: Destination, request: RequestLine | None = None) -> Verdict:
        """Returns the verdict on what is allowed. For anything else, records the denial and raises DeniedError."""
        verdict = self.policy.check(destination, request)
        if not verdict.entry:
            raise self.deny(destination, verdict.reason, verdict.request)
        self.used.add(verdict.entry)
        return verdict

    def require_name(self, destination: Destination, name: str) -> None:
        """Raises DeniedError unless a client that is connected to a destination may ask it for a host of this name.

        One address may serve many hosts, so no other name may lead to or from one whose requests are read.
        """
        named = replace(destination, host=name)
        self.require(named)
        if not is_same_host(name, destination.host) and (
            self.reads_requests(named) or self.reads_requests(destination)
        ):
            raise self.deny(destination, Reason.HOST_MISMATCH)

    async def approve(self, destination: Destination, request: RequestLine | None = None) -> Verdict:
        """As `require`, but first asks the user about a denial."""
        verdict = self.policy.check(destination, request)
        if not verdict.allowed and (once := await self._live.seek(verdict)):
            if verdict.reason == Reason.REQUEST:
                return Verdict(destination, once, request=verdict.request)
            self._granted_once += (once,)
        return self.require(destination, request)

    def handlers_for(self, destination: Destination) -> list[RequestHandler]:
        return [each for each in self._steps.handlers if each.handles(destination)]

    def reads_requests(self, destination: Destination) -> bool:
        """Whether each request to a destination is checked and recorded, for which its TLS is opened."""
        is_http = destination.scheme in ("http", "https")
        return is_http and (self.policy.check(destination).is_by_rule or bool(self.handlers_for(destination)))

    async def open(self, destination: Destination) -> Upstream:
        """Connects to a destination. Raises DeniedError or UnreachableError."""
        # These two are granted by being there, and lead nowhere else.
        if upstream := await self._open_service(destination) or await self._open_inside(destination):
            return upstream
        if service := self._steps.named_services.get(destination.host):
            return await self._open_named_service(destination, service)
        verdict = await self.approve(destination)
        return await self._open_recorded(verdict, lambda: open_outside(self.policy, verdict))

    async def encrypt(self, upstream: Upstream) -> None:
        """Starts TLS with a server, and verifies it. Raises UnreachableError."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await upstream.start_tls(self.trust.client_context)
        except OSError as error:
            upstream.error = _describe(error)
            raise UnreachableError(f"cannot reach {upstream.destination}: {upstream.error}") from None

    @contextmanager
    def recording(self, verdict: Verdict, upstream: Upstream) -> Iterator[dict[str, Any]]:
        """Records an allowed request at the end of the block. Yields a place for further fields of its event."""
        sink, started, before = self._batcher.current_sink(), time.monotonic(), (upstream.sent, upstream.received)
        fields: dict[str, Any] = {}
        try:
            yield fields
        finally:
            fields |= {"bytes_sent": upstream.sent - before[0], "bytes_received": upstream.received - before[1]}
            event = replace(verdict_event(verdict), duration_ms=elapsed_ms(started), error=upstream.error, **fields)
            self._batcher.allow(event, sink)

    async def _open_service(self, destination: Destination) -> Upstream | None:
        service = destination.host == str(RELAY_ADDRESS) and self._steps.services.get(destination.port or 0)
        return Upstream(await service(), destination) if service else None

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

    async def _open_named_service(self, destination: Destination, service: NamedService) -> Upstream:
        """Connects to one of `sandbox.services`. Its name leads nowhere else, whatever the policy says."""
        if not (port := destination.port) or port not in service.ports:
            raise self.deny(destination, Reason.SERVICE_PORT)

        async def connect() -> Upstream:
            return Upstream(await service.connect(port), destination)

        return await self._open_recorded(Verdict(destination, PolicyEntry(SERVICES_RULE)), connect)

    async def _open_recorded(self, verdict: Verdict, connect: Callable[[], Awaitable[Upstream]]) -> Upstream:
        """Makes a connection that is allowed, and records it when it fails or closes."""
        destination = verdict.destination
        sink, started = self._batcher.current_sink(), time.monotonic()

        def record(**fields: Any) -> None:
            self._batcher.allow(replace(verdict_event(verdict), duration_ms=elapsed_ms(started), **fields), sink)

        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                upstream = await connect()
        except DeniedError as denial:
            raise self.deny(destination, denial.verdict.reason) from None
        except OSError as error:
            record(error=_describe(error))
            raise UnreachableError(f"cannot reach {destination}: {_describe(error)}") from None
        except asyncio.CancelledError:
            record(error="abandoned")
            raise
        upstream.on_close = lambda: record(
            scheme=upstream.destination.scheme,
            bytes_sent=upstream.sent,
            bytes_received=upstream.received,
            error=upstream.error,
        )
        return upstream


def _describe(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, socket.gaierror):
        return "the name does not resolve"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not valid: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        maybe = "; it may want a client certificate" if "HANDSHAKE_FAILURE" in str(error) else ""
        return f"TLS failed: {str(error.reason).replace('_', ' ').lower()}{maybe}"
    return os.strerror(error.errno).lower() if type(error).__module__ == "builtins" and error.errno else str(error)
