"""Attaches A2A to a queue of tasks: which messages are accepted, and what each caller may see and do."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Protocol

from murmur.a2a.errors import Code, RpcError
from murmur.ids import new_id
from murmur.manifest.schema import Lifecycle
from murmur.tasks.queue import QueuedTask, TaskQueue
from murmur.tasks.store import Query, TaskStore
from murmur.tasks.task import IncomingMessage, Task, TaskStatus

MAX_CANCELED_WAITING = 100


class TaskService(Protocol):
    """What A2A's methods act on: one queue, or a served capsule with many. Each method raises RpcError."""

    @property
    def store(self) -> TaskStore: ...
    def submit(self, message: IncomingMessage) -> TaskStatus: ...
    def find(self, caller: str, task_id: str | None) -> TaskStatus: ...
    def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]: ...
    def cancel(self, caller: str, task_id: str) -> TaskStatus: ...


class QueueService:
    """The `TaskService` of one queue. It takes as many tasks at once as the capsule's lifecycle allows."""

    def __init__(self, queue: TaskQueue, lifecycle: Lifecycle) -> None:
        self.queue = queue
        self.store = queue.store
        self._takes_messages = lifecycle.task_acceptance != "none"
        self._capacity = 1 + (lifecycle.queue_depth if lifecycle.task_acceptance == "queue" else 0)
        self._collected: str | None = None  # the last task to finish, once its caller has seen that
        self._collection = asyncio.Event()

    def submit(self, message: IncomingMessage) -> TaskStatus:
        """Queues a task, or answers one's question. A rejected message is forgotten, so that it can be sent again."""
        envelope = message.envelope
        if not self._takes_messages:
            raise RpcError(Code.METHOD, "this capsule accepts no messages: its task_acceptance is none")
        if earlier := self.store.find_by_message(envelope.caller, envelope.message_id):
            return self._collect(earlier)
        if queued := self._answered_by(message):
            self.queue.answer(queued, message.full_text, message.files)
        else:
            task = Task(message.full_text, "a2a", context_id=message.context_id or new_id("ctx"), envelope=envelope)
            if reason := self._why_not(envelope.chain):
                return TaskStatus(task.id, task.context_id, "rejected", note=reason)
            queued = self.queue.add(task, message.files)
        self.store.link(envelope.caller, envelope.message_id, queued.task.id)
        return queued.status

    def find(self, caller: str, task_id: str | None) -> TaskStatus:
        """With no id: the caller's oldest task that has not ended, or else its last."""
        if task_id:
            found = self.store.find(caller, task_id)
        else:
            ongoing = [each.status for each in self.queue.open.values() if each.task.caller == caller]
            found = next(iter(ongoing or self.store.search(caller, Query(size=1)).statuses), None)
        if not found:
            raise RpcError(Code.NO_TASK, f"there is no task {task_id or 'yet'}")
        return self._collect(found)

    async def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]:
        """The task as it is now, and then each change until it ends."""
        queued = self.queue.open.get(status.task_id)
        if not queued:
            yield status if status.is_final else self.find(caller, status.task_id)
            return
        async with aclosing(queued.follow()) as changes:
            async for now in changes:
                yield self._collect(now)

    def cancel(self, caller: str, task_id: str) -> TaskStatus:
        status = self.find(caller, task_id)
        if status.is_final:
            raise RpcError(Code.NOT_CANCELABLE, f"the task has already ended as {status.state}")
        queued = self.queue.open[task_id]
        self.queue.cancel(queued)
        return queued.status

    async def linger(self, seconds: float) -> None:
        """Gives a caller that polls the time to fetch the last answer."""
        last = self.queue.last_finished
        if last and last.envelope and last.id != self._collected:
            self._collection.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._collection.wait(), seconds)

    def _answered_by(self, message: IncomingMessage) -> QueuedTask | None:
        caller, asking = message.envelope.caller, self.queue.asking
        queued = asking if asking and asking.task.caller == caller else None
        in_context = queued and message.context_id in (None, queued.task.context_id)
        if not message.task_id:
            # A capsule that delegates names the task when it means to reply.
            return queued if in_context and not message.envelope.chain else None
        state = self.find(caller, message.task_id).state
        if not queued or queued.task.id != message.task_id:
            raise RpcError(Code.UNSUPPORTED, f"the task is {state}, not waiting for input; leave out taskId")
        if not in_context:
            raise RpcError(Code.PARAMS, "contextId is not that of the task")
        return queued

    def _why_not(self, chain: tuple[str, ...]) -> str | None:
        queue = self.queue
        if queue.id in chain:
            return "the calls form a cycle: this capsule is itself waiting for the sender"
        if len(queue.open) >= self._capacity or len(queue.waiting) >= self._capacity + MAX_CANCELED_WAITING:
            return "the queue is full" if self._capacity > 1 else "the capsule is busy, and takes one task at a time"
        return "the capsule is shutting down" if queue.is_closed else None

    def _collect(self, status: TaskStatus) -> TaskStatus:
        last = self.queue.last_finished
        if status.is_final and last and status.task_id == last.id:
            self._collected = last.id
            self._collection.set()
        return status
