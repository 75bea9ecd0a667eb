"""A session with an A2A port of its own, as `mur run` and a rig's members have."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from socket import socket

from murmur.a2a.access import Access
from murmur.a2a.card import Card
from murmur.a2a.listener import Listener, open_port
from murmur.a2a.service import QueueService
from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.sandbox.credentials import capsule_secrets
from murmur.session.control.server import ControlServer
from murmur.session.launch import LaunchOptions, launch
from murmur.session.registry import RunningSession, registered
from murmur.session.session import Session
from murmur.tasks.outcome import Outcome
from murmur.tasks.queue import TaskQueue
from murmur.tasks.store import TaskStore
from murmur.trace.writer import Observer

LINGER_SECONDS = 3  # longer than the two that a polling script commonly sleeps


@dataclass(frozen=True)
class PortOptions:
    """Where a session listens, and for whom."""

    bind: str = "127.0.0.1"
    listening: socket | None = None  # in place of the manifest's port; it is closed with the launch
    tokens: Mapping[str, str] | None = field(default=None, repr=False)  # by caller, in place of MURMUR_A2A_TOKEN


@dataclass(frozen=True)
class StandaloneSession:
    """A session whose port is open, and which `mur ps` lists as `entry`."""

    session: Session
    entry: RunningSession
    service: QueueService
    listener: Listener

    def stop(self) -> None:
        """Ends the session, and any wait for its callers to read their answers."""
        self.session.stop()
        self.listener.stop_flushing()

    async def run(self, on_ready: Callable[[], object] = lambda: None) -> Outcome:
        """Runs the session, and then tells its callers what became of their tasks."""
        session, sandbox = self.session, self.session.sandbox
        try:
            outcome = await session.run(on_ready)
        finally:
            problem = sandbox.secrets.mask(sandbox.exit_status.problem or "the capsule was stopped")
            self.service.queue.abandon(
                "failed" if Outcome.of(sandbox.exit_status).state == "failed" else "canceled", problem
            )
        if not session.sleeps and outcome.status != "canceled":
            await self.service.wait_until_fetched(LINGER_SECONDS)
            await self.listener.flush()
        return outcome


@asynccontextmanager
async def launch_standalone(
    capsule: Capsule, options: LaunchOptions, port: PortOptions, notify: Notify, observers: Sequence[Observer] = ()
) -> AsyncIterator[StandaloneSession]:
    """Launches a session, serves its queue over A2A, and lists it for `mur ps`.

    The port is bound first, so that a busy one costs no sandbox.
    """
    manifest = capsule.manifest
    async with AsyncExitStack() as stack:
        listening = stack.enter_context(port.listening or open_port(port.bind, manifest.network.internal_port))
        listener = Listener(listening, Access.from_environment() if port.tokens is None else Access(port.tokens))
        store = stack.enter_context(closing(TaskStore(None)))
        queue = TaskQueue(store, capsule_secrets(capsule).mask)
        session = await stack.enter_async_context(launch(capsule, options, queue, notify, observers))
        entry = stack.enter_context(registered(session.sandbox, listener.address))
        (await stack.enter_async_context(ControlServer(session.sandbox))).open()
        service = QueueService(queue, store, manifest.lifecycle)
        await stack.enter_async_context(listener.serving(Card(manifest, list(session.agent.tool_names)), service))
        yield StandaloneSession(session, entry, service, listener)
