"""The gate: takes each connection that the relay accepted, and lets it out only as the policy says."""

import asyncio
from contextlib import closing, suppress
from dataclasses import replace

import h11

from murmur.network import socks
from murmur.network.dialer import DeniedError, Dialer, DialInside, Link, UnreachableError
from murmur.network.entries import DEFAULT_PORTS, Destination
from murmur.network.hosts import fold_host
from murmur.network.http import UNKNOWN, HttpExchange
from murmur.network.ledger import Ledger
from murmur.network.loopback import Loopback
from murmur.network.policy import Policy, Reason
from murmur.network.tunnel import serve_tunnel
from murmur.network.wire import Lookahead, Wire
from murmur_sandbox.protocol import MAX_CONNECTIONS

SETTLE_SECONDS = 0.1


class Gate:
    def __init__(self, policy: Policy, ledger: Ledger, dial_inside: DialInside) -> None:
        self.loopback = Loopback.of(policy)
        self._dial = dial_inside
        self._dialer = Dialer(policy, ledger, self._dial_inside)
        self._serving: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    def accept(self, client: Wire, listener: int) -> None:
        leads_to = self.loopback.listeners[listener].leads_to
        # The relay holds clients back at MAX_CONNECTIONS, but those that left may still be connecting here.
        if len(self._serving) >= 2 * MAX_CONNECTIONS:
            self._dialer.deny(leads_to or UNKNOWN, Reason.TOO_MANY)
            client.close()
            return
        task = asyncio.create_task(self._serve(Lookahead(client), leads_to))
        self._serving.add(task)
        task.add_done_callback(self._served)

    def note_lookup(self, name: str) -> None:
        """A program that ignores the proxy asked for a name that has no alias."""
        with suppress(ValueError):
            destination = Destination(fold_host(name), None)
            if "." in destination.host and destination.host not in self.loopback.aliases:
                self._dialer.deny(destination, self._dialer.policy.check(destination).reason or Reason.NEEDS_PROXY)

    async def watch(self) -> None:
        """Raises what the gate could not handle, such as a trace that cannot be written."""
        raise await asyncio.shield(self._failure)

    async def settle(self) -> None:
        """Gives connections that are closing a moment to reach the ledger."""
        if self._serving:
            await asyncio.wait(self._serving, timeout=SETTLE_SECONDS)

    async def narrow(self, policy: Policy) -> None:
        """Ends every connection, and judges later ones by this policy."""
        self._dialer.policy = policy
        await self.close()

    async def close(self) -> None:
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def _dial_inside(self, address: str, port: int) -> Wire:
        if any((each.address, each.port) == (address, port) and each.leads_to for each in self.loopback.listeners):
            raise ConnectionRefusedError  # a listener of an earlier, wider policy, which leads straight back here
        return await self._dial(address, port)

    def _served(self, task: asyncio.Task[None]) -> None:
        self._serving.discard(task)
        failure = None if task.cancelled() else task.exception()
        while isinstance(failure, ExceptionGroup):
            failure = failure.exceptions[0]
        if failure and not self._failure.done():
            self._failure.set_result(failure)

    async def _serve(self, client: Lookahead, leads_to: Destination | None) -> None:
        with closing(client):
            try:
                link = await (self._direct(client, leads_to) if leads_to else self._proxy(client))
                if link:
                    await serve_tunnel(client, link, self._dialer)
            except* (OSError, DeniedError, UnreachableError, h11.ProtocolError):
                pass  # closing without an EOF resets the client

    async def _direct(self, client: Lookahead, destination: Destination) -> Link | None:
        if destination.port == DEFAULT_PORTS["http"] and self._dialer.proxy_for(destination):
            # Proxies seldom tunnel to this port.
            return await HttpExchange(client, self._dialer, replace(destination, scheme="http")).serve()
        return await self._dialer.open(destination)

    async def _proxy(self, client: Lookahead) -> Link | None:
        first = await client.read()
        client.unread(first)
        if first[:1] == bytes([socks.VERSION]):
            return await socks.serve_socks(client, self._dialer)
        return await HttpExchange(client, self._dialer).serve()
