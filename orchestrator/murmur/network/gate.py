"""The gate: takes each connection that the relay accepted, and lets it out only as the policy says."""

import asyncio

from murmur.errors import Notify
from murmur.network.approval import LivePolicy
from murmur.network.batcher import NetworkEventBatcher
from murmur.network.dialer import Dialer
from murmur.network.entries import UNKNOWN_DESTINATION, Destination, PolicyEntry
from murmur.network.hosts import as_address, is_this_machine, normalize_host
from murmur.network.loopback import Loopback
from murmur.network.policy import Policy, Reason, Verdict
from murmur.network.steps import POLICY_ONLY, GateSteps
from murmur.network.streams import ByteStream, Dial, Lookahead
from murmur.network.trust import Trust
from murmur_sandbox.protocol import MAX_CONNECTIONS

SETTLE_SECONDS = 0.1
MAX_LOOKED_UP = 256  # names that get an address because a program asked for it


class Gate:
    """The host's end of a sandbox's network path. It serves each connection in a task of its own, under the policy."""

    def __init__(
        self,
        policy: Policy,
        batcher: NetworkEventBatcher,
        dial_inside: Dial,
        steps: GateSteps = POLICY_ONLY,
        notify: Notify = lambda _: None,
    ) -> None:
        self.loopback = Loopback(policy, steps.services)
        for host in list(self.loopback.aliases) if steps.approver else ():
            self.loopback.add_host(host, None)  # so that ssh to a host that is listed for https is a question too
        for host, service in steps.named_services.items():
            for port in service.ports:
                self.loopback.add_host(host, port)
        self.live = LivePolicy(policy, steps)
        self.trust = Trust(notify, opens_tls=bool(steps.handlers) or any(each.opens_tls for each in policy.entries))
        self._most_aliases = len(self.loopback.aliases) + MAX_LOOKED_UP
        self._steps = steps
        self._batcher = batcher
        self._dial = dial_inside
        self._serving: dict[asyncio.Task[None], Dialer] = {}
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    @property
    def listeners(self) -> list[tuple[str, int]]:
        return [(each.address, each.port) for each in self.loopback.listeners]

    def accept(self, client: ByteStream, listener: int) -> None:
        """Starts to serve a connection. `listener` is the index of the relay port that it came to."""
        from murmur.network.connection import serve_client  # many sessions never connect, and need no HTTP parser

        leads_to = self.loopback.listeners[listener].leads_to
        dialer = Dialer(self.live, self._steps, self.trust, self._batcher, self.dial_inside)
        # The relay holds clients back at MAX_CONNECTIONS, but those that left may still be connecting here.
        if len(self._serving) >= 2 * MAX_CONNECTIONS:
            dialer.deny(leads_to or UNKNOWN_DESTINATION, Reason.TOO_MANY)
            client.close()
            return
        task = asyncio.create_task(serve_client(Lookahead(client), leads_to, dialer))
        self._serving[task] = dialer
        task.add_done_callback(self._on_connection_done)

    def resolve(self, name: str, *, is_repeat: bool) -> str | None:
        """Answers a DNS query, from a program that ignores the proxy, with an address of the relay's.

        Nothing is looked up. If the name is neither allowed nor one to ask the user about, that is a denial.
        """
        try:
            host = normalize_host(name)
        except ValueError:
            return None
        entries = [each for each in self.live.current.entries if each.matches_host(host)]
        may_ask = self._steps.approver and "." in host and not is_this_machine(host)
        has_room = host in self.loopback.aliases or len(self.loopback.aliases) < self._most_aliases
        if (entries or may_ask) and has_room and not as_address(host):
            for port in [each.port for each in entries] or [None]:
                self.loopback.add_host(host, port)
        elif "." in host and host not in self.loopback.aliases and not is_repeat:
            self._batcher.deny(
                Verdict(Destination(host, None), reason=Reason.NEEDS_PROXY if entries else Reason.NOT_LISTED)
            )
        return self.loopback.aliases.get(host)

    def allow(self, entry: PolicyEntry) -> None:
        """Adds an entry for the rest of the session. Raises ValueError, with a phrase that follows the entry."""
        if entry.opens_tls and not self.trust.opens_tls:
            raise ValueError("is a request rule, but this session began with none, so it has no authority to open TLS")
        self.live.allow(entry)
        self.loopback.add_entry(entry)
        for host in filter(entry.matches_host, list(self.loopback.aliases)):
            self.loopback.add_host(host, entry.port)

    def revoke(self, entry: PolicyEntry) -> None:
        """Takes an entry out, and ends the connections that it allowed."""
        self.live.revoke(entry)
        for task, dialer in self._serving.items():
            if entry in dialer.used:
                task.cancel()

    async def watch(self) -> None:
        """Waits for a failure that the gate could not handle, such as a trace that cannot be written, and raises it."""
        raise await asyncio.shield(self._failure)

    async def settle(self) -> None:
        """Gives connections that are closing a moment to reach the batcher."""
        if self._serving:
            await asyncio.wait(self._serving, timeout=SETTLE_SECONDS)

    async def replace_policy(self, policy: Policy) -> None:
        """Ends every connection, and judges later ones by this policy."""
        self.live.rebase(policy)
        await self.close()

    async def close(self) -> None:
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)
        await self.live.close()

    async def dial_inside(self, address: str, port: int) -> ByteStream:
        """Connects to a server of the sandbox's own. Raises OSError."""
        if any((each.address, each.port) == (address, port) and each.leads_to for each in self.loopback.listeners):
            raise ConnectionRefusedError  # one of the relay's listeners, which leads straight back here
        return await self._dial(address, port)

    def _on_connection_done(self, task: asyncio.Task[None]) -> None:
        del self._serving[task]
        failure = None if task.cancelled() else task.exception()
        while isinstance(failure, ExceptionGroup):
            failure = failure.exceptions[0]
        if failure and not self._failure.done():
            self._failure.set_result(failure)
