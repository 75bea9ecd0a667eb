"""One caller's context: its queue, and the session that works through it."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from murmur.agent.conversation.history import OpenStore
from murmur.agent.conversation.store import ConversationStore
from murmur.errors import MurError, Notice
from murmur.manifest.capsule import Capsule
from murmur.secrets import Secrets
from murmur.serve.logs import log, notifier
from murmur.serve.metrics import Metrics
from murmur.serve.quotas import Quotas
from murmur.serve.records.service import Records
from murmur.serve.task_environment import ServedEnvironment
from murmur.session.control.server import ControlServer
from murmur.session.launch import LaunchOptions, launch
from murmur.session.registry import RunningSession, registered
from murmur.session.session import Session
from murmur.tasks.queue import StatusSink, TaskQueue
from murmur.tasks.task import OWNER, File, Task, TaskStatus
from murmur.threads import in_thread
from murmur.trace import events
from murmur.trace.addresses import is_withheld
from murmur.trace.writer import Observer
from murmur.workspace.retention import remove_session


@dataclass(frozen=True)
class ContextPlan:
    """What all the contexts of one served capsule share."""

    capsule: Capsule
    secrets: Secrets
    url: str  # the capsule's, on the server's port
    store: StatusSink
    conversations: OpenStore | None  # in place of the files in the home folder
    quotas: Quotas
    records: Records
    metrics: Metrics
    observers: Sequence[Observer]
    idle_seconds: int


class Context:
    """One A2A context: a queue that accepts messages at once, and the session that works through it.

    The session starts when the context is made. Until `assign` gives it a caller, it is a warm sandbox, and is not
    listed as a session. A context that has closed never opens again.
    """

    def __init__(self, plan: ContextPlan, slots: asyncio.Semaphore) -> None:
        lifecycle = plan.capsule.manifest.lifecycle
        self.queue = TaskQueue(plan.store, plan.secrets.mask)
        self.is_open = True
        self.has_slot = False
        self.idle_since: float | None = None
        self._plan = plan
        self._labels = {"capsule": plan.capsule.manifest.name}
        self._stays_when_idle = lifecycle.after_task == "sleep"
        self._session: Session | None = None
        self._entry: RunningSession | None = None
        self._control: ControlServer | None = None  # opened only once there is a caller
        self._ready = asyncio.Event()
        self._assigned = asyncio.Event()
        self._waiting_since = 0.0  # since it has had both a caller and a slot
        self._cause = "the session was stopped"
        self.running = asyncio.create_task(self._run(slots))
        self.running.add_done_callback(lambda _: self._close_queue())

    @property
    def attached_bytes(self) -> int:
        return sum(len(file.data) for queued in self.queue.open.values() for file in queued.files)

    @property
    def is_ready(self) -> bool:
        return self._ready.is_set()

    @property
    def is_healthy(self) -> bool:
        """Whether this warm context can be given to a caller.

        Its sandbox may be lost, or its folder deleted, well before its session ends.
        """
        session = self._session
        return self.is_open and (not session or (session.is_healthy and is_withheld(session.sandbox.layout.folder)))

    def assign(self, caller: str, context_id: str) -> None:
        """Gives the context to a caller. Raises MurError if its session cannot be published in the listings."""
        self._labels |= {"caller": caller, "context_id": context_id}
        if self._session and self._entry and self._control:
            self._session.sandbox.recorder.writer.publish()
            self._entry.set_context(context_id)
            self._control.open()
            self._plan.records.begin(caller, self._labels["capsule"], self._session.sandbox.layout.folder)
        self._waiting_since = time.monotonic()
        self._assigned.set()

    def add(self, task: Task, files: tuple[File, ...]) -> TaskStatus:
        self.idle_since = None
        return self.queue.add(task, files).status

    def drain(self) -> None:
        """Makes the session end as soon as it has no task."""
        self._stays_when_idle = False
        if self.idle_since:
            self.stop()

    def stop(self, cause: str | None = None) -> None:
        """Ends the session now. Its unfinished tasks fail, with `cause` as their note."""
        self._cause = cause or self._cause
        if self.is_open:
            self.is_open = False
            (self._session.stop if self._session else self.running.cancel)()

    async def _run(self, slots: asyncio.Semaphore) -> None:
        plan = self._plan
        # The session waits for tasks until it is stopped: this class decides when.
        capsule = plan.capsule.amended("lifecycle", task_acceptance="queue", after_task="sleep")
        environment = partial(ServedEnvironment, lambda task: plan.quotas.tokens_error(task.caller))
        options = LaunchOptions(environment=environment, conversations=plan.conversations or ConversationStore)
        observers = [self._count_tokens, *plan.observers]
        try:
            async with slots:
                self.has_slot, self._waiting_since = True, time.monotonic()
                async with launch(capsule, options, self.queue, self._notify, observers) as session:
                    with registered(session.sandbox, plan.url) as entry:
                        async with ControlServer(session.sandbox) as control:
                            await self._run_session(session, entry, control)
        except Exception as error:
            self._cause = self._log_error(error)
        self.has_slot = False
        self._close_queue()
        if self._session and self._assigned.is_set():
            plan.records.end(self._session.sandbox.layout.folder)
        elif self._session:
            folder = self._session.sandbox.layout.folder
            await in_thread(lambda: remove_session(folder, notifier(**self._labels)))

    async def _run_session(self, session: Session, entry: RunningSession, control: ControlServer) -> None:
        self._session, self._entry, self._control = session, entry, control
        self._labels["session_id"] = entry.session_id
        if self._assigned.is_set():
            entry.set_context(self._labels["context_id"])
            control.open()
            self._plan.records.begin(self._labels["caller"], self._labels["capsule"], session.sandbox.layout.folder)
        else:
            session.sandbox.recorder.writer.withhold()
        watching = asyncio.create_task(self._stop_when_idle())
        try:
            outcome = await session.run(self._ready.set)
        finally:
            watching.cancel()
        if outcome.error and self.is_open:  # after our own stop, the outcome is only that of the last task
            self._cause = self._log_error(outcome.error)
        self._close_queue()
        log("session ended" if self._assigned.is_set() else "warm sandbox ended", logging.INFO, None, **self._labels)

    async def _stop_when_idle(self) -> None:
        """Waits for a caller, and then ends the session once it has been idle for too long."""
        await self._ready.wait()
        if not self._assigned.is_set():
            log("warm sandbox ready", logging.INFO, None, **self._labels)
            await self._assigned.wait()
        self._plan.metrics.start_seconds.labels(self._labels["capsule"]).observe(time.monotonic() - self._waiting_since)
        log("session started", logging.INFO, None, **self._labels)
        while not self.idle_since:
            await self.queue.until_idle()
            self.idle_since = time.monotonic()
            if self._stays_when_idle:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._plan.idle_seconds):
                        await self.queue.until_busy()
                    self.idle_since = None
        self.stop()

    def _count_tokens(self, event: events.Event) -> None:
        self._plan.quotas.count_tokens(self._labels.get("caller", OWNER), event)  # a warm one calls no model

    def _notify(self, notice: Notice) -> None:
        notifier(**self._labels)(notice)

    def _close_queue(self) -> None:
        self.is_open = False
        self.queue.abandon("failed", self._cause)

    def _log_error(self, error: Exception) -> str:
        """Logs an error, and returns the message that a caller may see."""
        if not isinstance(error, MurError):
            log("an internal error", logging.ERROR, error, **self._labels)
            return "an internal error, which the server's log describes"
        message = self._session.sandbox.secrets.mask(error.message) if self._session else error.message
        log(message, logging.ERROR, None, code=error.code, hint=error.hint, **self._labels)
        return message
