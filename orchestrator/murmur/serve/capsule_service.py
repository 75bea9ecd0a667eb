"""Routes a served capsule's messages to their contexts, on any replica, and its queries to their tasks."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from murmur.a2a.admission import check_cancelable, check_takes_message, deliver, rejection_reason
from murmur.a2a.errors import Code, RpcError
from murmur.a2a.service import no_such_task
from murmur.errors import MurError
from murmur.ids import new_id
from murmur.manifest.capsule import Capsule
from murmur.sandbox.credentials import capsule_secrets
from murmur.serve.context import Context, ContextPlan
from murmur.serve.membership import LOST
from murmur.serve.refusals import Refusal, database_unavailable
from murmur.serve.replica import Replica
from murmur.serve.state import leases, sessions, tasks
from murmur.serve.state.conversations import SharedConversations
from murmur.serve.state.database import DatabaseError
from murmur.serve.state.sessions import SessionKey
from murmur.serve.state.tasks import Owner
from murmur.serve.task_store import CapsuleSink
from murmur.tasks.queue import QueuedTask, TaskQueue, first_status
from murmur.tasks.store import Page, Query
from murmur.tasks.task import IncomingMessage, Task, TaskStatus


class _Known(NamedTuple):
    """A message has gone to a task that was there already."""

    task_id: str


class _Ending(NamedTuple):
    """A message must wait until its context's session here has ended, and then go to another replica."""

    context: Context


class CapsuleService:
    """The `TaskService` of one served capsule. Each context of each caller has a queue and a session of its own."""

    def __init__(self, capsule: Capsule, url: str, replica: Replica) -> None:
        name = self._name = capsule.manifest.name
        self._replica = replica
        self._store = replica.store
        self._pool = pool = replica.pool
        metrics = replica.metrics
        self.plan = ContextPlan(
            capsule,
            capsule_secrets(capsule),
            url,
            CapsuleSink(replica.store, name),
            partial(SharedConversations, replica.database, replica.writes) if replica.database.is_shared else None,
            replica.quotas,
            replica.records,
            metrics,
            [metrics.observer(name), *replica.observers],
            replica.settings.idle_seconds,
        )
        metrics.add_capsule(name)
        metrics.warm.labels(name).set_function(lambda: pool.warm(name))
        metrics.open_tasks.labels(name).set_function(lambda: pool.open_tasks(name))

    async def submit(self, message: IncomingMessage) -> TaskStatus:
        """Raises HeldElsewhere for a message that another replica must take."""
        # A caller that hangs up must not leave its task stored and never queued.
        while isinstance(result := await asyncio.shield(self._accept(message)), _Ending):
            await asyncio.wait([result.context.running])
        if isinstance(result, TaskStatus):
            return result
        await self._replica.writes.flush()
        if self._replica.writes.failure and self._replica.database.is_shared:
            raise database_unavailable()  # nothing yet shows that the message was taken
        return await self.find(message.envelope.caller, result.task_id)

    async def find(self, caller: str, task_id: str | None) -> TaskStatus:
        """Returns a caller's task. With no id, that is its latest."""
        if task_id:
            with self._using_database():
                found = await self._store.find(Owner(self._name, caller), task_id)
        else:
            found = next(iter((await self.search(caller, Query(size=1))).statuses), None)
        if not found:
            raise no_such_task(task_id)
        return found

    async def search(self, caller: str, query: Query) -> Page:
        with self._using_database():
            return await self._store.search(Owner(self._name, caller), query)

    async def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]:
        owner = Owner(self._name, caller)
        if status.is_final:
            yield status
            return
        here = self._running_here(caller, status)
        async with aclosing(here[1].follow() if here else self._store.poll(owner, status.task_id)) as changes:
            async for now in changes:
                yield await self._store.confirm(owner, now) if here else now

    async def cancel(self, caller: str, task_id: str) -> TaskStatus:
        """Raises HeldElsewhere for a task that another replica runs."""
        check_cancelable(status := await self.find(caller, task_id))
        if here := self._running_here(caller, status):
            here[0].cancel(here[1])
        else:
            with self._using_database():
                await self._replica.database.read(self._replica.check_holder, self._key(caller, status.context_id))
        return status

    async def _accept(self, message: IncomingMessage) -> TaskStatus | _Known | _Ending:
        """Stores a message's new task and queues it, or does with the message what else it calls for."""
        replica, caller = self._replica, message.envelope.caller
        task = Task(message.full_text, "a2a", context_id=message.context_id or new_id("ctx"), envelope=message.envelope)
        result: TaskStatus | _Known | _Ending | None = None

        def decide(connection: Connection) -> TaskStatus | _Known | _Ending:
            nonlocal result
            return (result := self._decide(connection, message, task))

        async with replica.admission:
            try:
                result = await replica.admit(caller, decide)
            except Refusal:
                # A commit whose reply was lost may have taken effect.
                if isinstance(result, TaskStatus) and not result.is_final:
                    self._abandon(task, LOST)
                raise
            if isinstance(result, TaskStatus) and not result.is_final:
                result = self._enqueue(task, message)
        await replica.end_surplus(caller)
        return result

    def _decide(self, connection: Connection, message: IncomingMessage, task: Task) -> TaskStatus | _Known | _Ending:
        """Finds where a message goes. If that is a new task of this replica's, stores it."""
        owner = Owner(self._name, task.caller)
        if earlier := self._store.find_by_message(connection, owner, message.envelope.message_id):
            return _Known(earlier)
        if message.task_id:
            if not (named := tasks.find(connection, owner, message.task_id)):
                raise no_such_task(message.task_id)
            check_takes_message(named, message)
            message = replace(message, context_id=named.context_id)
        key = self._key(task.caller, message.context_id or task.context_id)
        if message.context_id:
            self._replica.check_holder(connection, key)
        context = self._pool.find_open(key)
        if context and (delivered := deliver(context.queue, message)):
            return _Known(delivered.task_id)
        if message.task_id:
            raise RpcError(Code.UNSUPPORTED, "the task's session is ending")
        has_successor = self._pool.is_draining and leases.peers(connection, self._replica.id, self._name)
        if has_successor and (held := self._pool.find(key)):
            return _Ending(held[0])
        if reason := self._rejection_reason(connection, message, key):
            status = TaskStatus(task.id, task.context_id, "rejected", note=reason)
            self._store.report(owner, status)
            return status
        sessions.claim(connection, key, self._replica.id)
        tasks.add(connection, owner, status := first_status(task, self.plan.secrets.mask), self._replica.id)
        return status

    def _rejection_reason(self, connection: Connection, message: IncomingMessage, key: SessionKey) -> str | None:
        if failure := self._replica.writes.failure:  # so that what is held in memory stays bounded
            raise failure.with_traceback(None)
        try:
            self._replica.quotas.check(connection, key)
            context = self._pool.find_open(key)
            if not context or self._pool.is_draining:
                self._replica.check_room(connection, key, here=bool(self._pool.find(key)))
        except Refusal as refusal:
            return str(refusal)
        lifecycle = self.plan.capsule.manifest.lifecycle
        by_queue = rejection_reason(context.queue, lifecycle, message.envelope.chain) if context else None
        return self._pool.attachments_problem(message) or by_queue

    def _enqueue(self, task: Task, message: IncomingMessage) -> TaskStatus | _Known:
        key = self._key(task.caller, task.context_id)
        if not self._replica.membership.lease.is_held:
            self._abandon(task, LOST)
            raise database_unavailable()
        try:
            return (self._pool.find_open(key) or self._pool.open(key, self.plan)).add(task, message.files)
        except MurError as error:
            self._abandon(task, error.message)
            return _Known(task.id)

    def _abandon(self, task: Task, note: str) -> None:
        """Fails a task that may be stored, and will not be queued."""
        status = tasks.as_failed(first_status(task, self.plan.secrets.mask), note)
        self._store.save(Owner(self._name, task.caller), status)
        self._replica.release(self._key(task.caller, task.context_id))

    def _running_here(self, caller: str, status: TaskStatus) -> tuple[TaskQueue, QueuedTask] | None:
        queues = (context.queue for context in self._pool.find(self._key(caller, status.context_id)))
        return next(((queue, queue.open[status.task_id]) for queue in queues if status.task_id in queue.open), None)

    def _key(self, caller: str, context_id: str) -> SessionKey:
        return SessionKey(caller, "context", context_id, self._name)

    @contextmanager
    def _using_database(self) -> Iterator[None]:
        """Keeps the address of a shared database from callers."""
        try:
            yield
        except DatabaseError:
            if self._replica.database.is_shared:
                raise database_unavailable() from None
            raise
