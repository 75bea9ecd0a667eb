"""One caller's context: its queue, and the session that works through it."""

import asyncio
import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from murmur.a2a.inbox import Inbox
from murmur.a2a.store import TaskStore
from murmur.a2a.tasks import OWNER, File, Incoming, Status
from murmur.errors import MurError, Notice
from murmur.manifest.capsule import Capsule
from murmur.serve.courier import Courier
from murmur.serve.logs import log, notifier
from murmur.serve.metrics import Metrics
from murmur.session.files.retention import remove_session
from murmur.session.launch import LaunchOptions, launch
from murmur.session.session import Session as Agent
from murmur.threads import in_thread
from murmur.trace.addresses import is_withheld
from murmur.trace.writer import Observer


@dataclass(frozen=True)
class ContextPlan:
    capsule: Capsule
    store: TaskStore
    metrics: Metrics
    observers: Sequence[Observer]
    idle_seconds: int


class Context:
    """It takes messages at once, and they wait for the sandbox. Once it is not open, it never takes one again.

    Its session starts before it has a caller. Until `assign`, that is a warm sandbox, and counts as no session.
    """

    def __init__(self, plan: ContextPlan, slots: asyncio.Semaphore) -> None:
        self.inbox = Inbox(plan.capsule.manifest.lifecycle, plan.store)
        self.is_open = True
        self.has_slot = False
        self.idle_since: float | None = None
        self._plan = plan
        self._labels = {"capsule": plan.capsule.manifest.name}
        self._sleeps = plan.capsule.manifest.lifecycle.after_task == "sleep"
        self._attached: dict[str, tuple[File, ...]] = {}
        self._agent: Agent | None = None
        self._courier: Courier | None = None
        self._ready = asyncio.Event()
        self._assigned = asyncio.Event()
        self._awaited_since = 0.0  # from when a caller and a slot were both there
        self._cause = "the session was stopped"
        self.running = asyncio.create_task(self._run(slots))
        self.running.add_done_callback(lambda _: self._abandon())

    @property
    def attached_bytes(self) -> int:
        return sum(len(file.data) for files in self._attached.values() for file in files)

    @property
    def is_ready(self) -> bool:
        return self._ready.is_set()

    @property
    def is_sound(self) -> bool:
        """Whether a caller could be given it. Its sandbox may be lost, or its folder deleted, well before it ends."""
        session = self._agent
        return self.is_open and (not session or (session.is_healthy and is_withheld(session.sandbox.layout.folder)))

    def assign(self, caller: str, context_id: str) -> None:
        """Raises MurError if the session cannot be put on record."""
        if self._agent:
            self._agent.sandbox.recorder.writer.publish()
        self._labels |= {"caller": caller, "context_id": context_id}
        self._awaited_since = time.monotonic()
        self._assigned.set()

    def submit(self, message: Incoming) -> Status:
        status = self.inbox.submit(message)
        if not status.is_final:
            self.idle_since = None
            self._attached[status.task_id] = message.files
        return status

    def drain(self) -> None:
        """Ends it as soon as it has no task."""
        self._sleeps = False
        if self.idle_since:
            self.stop()

    def stop(self, cause: str | None = None) -> None:
        """Tasks that have not ended fail, with this cause."""
        self._cause = cause or self._cause
        if self.is_open:
            self.is_open = False
            (self._agent.sandbox.stop if self._agent else self.running.cancel)()

    async def _run(self, slots: asyncio.Semaphore) -> None:
        plan = self._plan
        # The session's own port is of no use here: it gets a token that nobody is told.
        options = LaunchOptions(
            task_acceptance="queue", after_task="sleep", port=0, tokens={OWNER: secrets.token_urlsafe()}
        )
        try:
            async with slots:
                self.has_slot, self._awaited_since = True, time.monotonic()
                async with launch(plan.capsule, options, self._notify, plan.observers) as launched:
                    await self._attend(launched.session)
        except Exception as error:
            self._cause = self._explain(error)
        self.has_slot = False
        self._abandon()
        if self._agent and not self._assigned.is_set():
            folder = self._agent.sandbox.layout.folder
            await in_thread(lambda: remove_session(folder, notifier(**self._labels)))

    async def _attend(self, agent: Agent) -> None:
        self._agent, self.inbox.id = agent, agent.queue.id  # its id is how a cycle of calls is seen
        self._labels["session_id"] = agent.sandbox.layout.session_id
        if not self._assigned.is_set():
            agent.sandbox.recorder.writer.withhold()
        agent.queue.close = self._pass_on  # type: ignore[method-assign]
        delivering = asyncio.create_task(self._deliver(agent))
        try:
            outcome = await agent.run(self._ready.set)
        finally:
            delivering.cancel()
        if outcome.error and self.is_open:  # after our own stop, the outcome is only that of the last task
            self._cause = self._explain(outcome.error)
        self._abandon()
        log("session ended" if self._assigned.is_set() else "warm sandbox ended", logging.INFO, None, **self._labels)

    async def _deliver(self, agent: Agent) -> None:
        await self._ready.wait()
        if not self._assigned.is_set():
            log("warm sandbox ready", logging.INFO, None, **self._labels)
            await self._assigned.wait()
        self._plan.metrics.start_seconds.labels(self._labels["capsule"]).observe(time.monotonic() - self._awaited_since)
        log("session started", logging.INFO, None, **self._labels)
        courier = self._courier = Courier(self.inbox, agent, self._attached)
        try:
            while self._sleeps or not self.inbox.is_empty:
                self.idle_since = time.monotonic() if self.inbox.is_empty else None
                idling = asyncio.get_running_loop().call_later(self._plan.idle_seconds, self._stop_if_idle)
                try:
                    ticket = await self.inbox.take()
                finally:
                    idling.cancel()
                await courier.perform(ticket)
        except Exception as error:
            self._cause = self._explain(error)
        self.stop()

    def _notify(self, notice: Notice) -> None:
        notifier(**self._labels)(notice)

    def _mask(self, text: str) -> str:
        return self._agent.sandbox.secrets.mask(text) if self._agent else text

    def _stop_if_idle(self) -> None:
        if self.idle_since:
            self.stop()

    def _pass_on(self) -> None:
        """Gives the session the tasks that still wait, so that its trace shows them."""
        assert self._agent
        self.inbox.close()
        for task in self.inbox.waiting:
            if task.id not in self._agent.queue.open_ids and task not in self._agent.queue.waiting:
                self._agent.queue.add(task)

    def _abandon(self) -> None:
        self.is_open = False
        self.inbox.abandon("failed", self._cause)

    def _explain(self, error: Exception) -> str:
        """Logs it, and returns what a caller may be told."""
        if not isinstance(error, MurError):
            log("an internal error", logging.ERROR, error, **self._labels)
            return "an internal error, which the server's log describes"
        message = self._mask(error.message)
        log(message, logging.ERROR, None, code=error.code, hint=error.hint, **self._labels)
        return message
