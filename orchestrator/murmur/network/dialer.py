"""Takes each destination through the gate's steps, and tells the batcher. No socket opens before the first three.

1. The policy judges it.
2. If the policy denies it, the approver may add an entry.
3. A route connects to it: inside the sandbox, to a service of the host's, or to the internet.
4. The request handlers see each plain HTTP request, before it is sent.
"""

import asyncio
import os
import socket
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from murmur.network.batcher import NetworkEventBatcher
from murmur.network.entries import Destination
from murmur.network.hosts import LOCALHOST_ADDRESSES, as_address, is_this_machine
from murmur.network.internet import open_outside
from murmur.network.loopback import RELAY_ADDRESS
from murmur.network.policy import Policy, Reason, Verdict
from murmur.network.steps import GateSteps
from murmur.network.streams import Dial
from murmur.network.upstream import DeniedError, UnreachableError, Upstream
from murmur.trace.events import Network

if TYPE_CHECKING:
    import h11

CONNECT_SECONDS = 30


class Dialer:
    """Opens the connections that the gate's steps allow, and records each decision."""

    def __init__(self, policy: Policy, steps: GateSteps, batcher: NetworkEventBatcher, dial_inside: Dial) -> None:
        self.policy = policy
        self._steps = steps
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

    async def open(self, destination: Destination, *, tls: bool = False) -> Upstream:
        """Connects to a destination. Raises DeniedError or UnreachableError.

        With `tls`, the gate speaks TLS for a client that sent it an https URL in the clear.
        """
        # These two are granted by being there, and lead nowhere else.
        if upstream := await self._open_service(destination) or await self._open_inside(destination):
            return upstream
        await self._seek_approval(destination)
        return await self._open_outside(self.require(destination), tls)

    def handle(self, request: "h11.Request", destination: Destination, names: Iterable[str]) -> "h11.Request":
        """Returns the head to send for a plain HTTP request that `names` these hosts. Raises DeniedError."""
        for name in sorted({*names, destination.host}):
            self.require(replace(destination, host=name))
        try:
            for handler in self._steps.handlers:
                request = handler(request, destination)
        except DeniedError as denial:
            raise self.deny(destination, denial.verdict.reason) from None
        return request

    async def _seek_approval(self, destination: Destination) -> None:
        approver, verdict = self._steps.approver, self.policy.check(destination)
        if approver and not verdict.allowed and (entry := await approver(verdict)):
            self.policy = replace(self.policy, entries=(*self.policy.entries, entry))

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

    async def _open_outside(self, verdict: Verdict, tls: bool) -> Upstream:
        destination = verdict.destination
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
                upstream = await open_outside(self.policy, verdict, tls=tls)
        except DeniedError as denial:
            raise self.deny(destination, denial.verdict.reason) from None
        except OSError as error:
            record(None, _describe(error))
            raise UnreachableError(f"cannot reach {destination}: {_describe(error)}") from None
        except asyncio.CancelledError:
            record(None, "abandoned")
            raise
        upstream.on_close = lambda: record(upstream)
        return upstream


def _describe(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, socket.gaierror):
        return "the name does not resolve"
    return os.strerror(error.errno).lower() if type(error).__module__ == "builtins" and error.errno else str(error)
