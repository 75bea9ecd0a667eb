"""The gate: takes each connection that the relay accepted, and lets it out only as the policy says."""

import asyncio
from contextlib import suppress

from murmur.network.batcher import NetworkEventBatcher
from murmur.network.dialer import Dialer
from murmur.network.entries import Destination
from murmur.network.hosts import normalize_host
from murmur.network.loopback import Loopback
from murmur.network.policy import Policy, Reason
from murmur.network.steps import POLICY_ONLY, GateSteps
from murmur.network.streams import ByteStream, Dial, Lookahead
from murmur_sandbox.protocol import MAX_CONNECTIONS

SETTLE_SECONDS = 0.1


class Gate:
    """The host's end of a sandbox's network path. It serves each connection in a task of its own, under the policy."""

    def __init__(
        self, policy: Policy, batcher: NetworkEventBatcher, dial_inside: Dial, steps: GateSteps = POLICY_ONLY
    ) -> None:
        self.loopback = Loopback.of(policy, steps.services)
        self._dial = dial_inside
        self._dialer = Dialer(policy, steps, batcher, self.dial_inside)
        self._serving: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    def accept(self, client: ByteStream, listener: int) -> None:
        """Starts to serve a connection. `listener` is the index of the relay port that it came to."""
        from murmur.network.connection import serve_client  # many sessions never connect, and need no HTTP parser
        from murmur.network.http import UNKNOWN

        leads_to = self.loopback.listeners[listener].leads_to
        # The relay holds clients back at MAX_CONNECTIONS, but those that left may still be connecting here.
        if len(self._serving) >= 2 * MAX_CONNECTIONS:
            self._dialer.deny(leads_to or UNKNOWN, Reason.TOO_MANY)
            client.close()
            return
        task = asyncio.create_task(serve_client(Lookahead(client), leads_to, self._dialer))
        self._serving.add(task)
        task.add_done_callback(self._on_connection_done)

    def note_lookup(self, name: str) -> None:
        """Records a denial for a DNS query: a program that ignores the proxy asked for a name that has no alias."""
        with suppress(ValueError):
            destination = Destination(normalize_host(name), None)
            if "." in destination.host and destination.host not in self.loopback.aliases:
                self._dialer.deny(destination, self._dialer.policy.check(destination).reason or Reason.NEEDS_PROXY)

    async def watch(self) -> None:
        """Waits for a failure that the gate could not handle, such as a trace that cannot be written, and raises it."""
        raise await asyncio.shield(self._failure)

    async def settle(self) -> None:
        """Gives connections that are closing a moment to reach the batcher."""
        if self._serving:
            await asyncio.wait(self._serving, timeout=SETTLE_SECONDS)

    async def replace_policy(self, policy: Policy) -> None:
        """Ends every connection, and judges later ones by this policy."""
        self._dialer.policy = policy
        await self.close()

    async def close(self) -> None:
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def dial_inside(self, address: str, port: int) -> ByteStream:
        """Connects to a server of the sandbox's own. Raises OSError."""
        if any((each.address, each.port) == (address, port) and each.leads_to for each in self.loopback.listeners):
            raise ConnectionRefusedError  # one of the relay's listeners, which leads straight back here
        return await self._dial(address, port)

    def _on_connection_done(self, task: asyncio.Task[None]) -> None:
        self._serving.discard(task)
        failure = None if task.cancelled() else task.exception()
        while isinstance(failure, ExceptionGroup):
            failure = failure.exceptions[0]
        if failure and not self._failure.done():
            self._failure.set_result(failure)
