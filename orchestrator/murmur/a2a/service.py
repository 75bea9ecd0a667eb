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
MAX_UNREAD_MESSAGES = 16  # for one task


class TaskService(Protocol):
    """What A2A's methods act on: one queue, or a served capsule with many. Each method raises RpcError."""

    @property
    def store(self) -> TaskStore: ...
    def submit(self, message: IncomingMessage) -> TaskStatus: ...
    def find(self, caller: str, task_id: str | None) -> TaskStatus: ...
    def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]: ...
    def cancel(self, caller: str, task_id: str) -> TaskStatus: ...


def check_takes_message(status: TaskStatus, message: IncomingMessage) -> None:
    """Raises RpcError if the task that a message names has ended, or is in another context."""
    if status.is_final:
        raise RpcError(Code.UNSUPPORTED, f"the task has already ended as {status.state}; leave out taskId")
    if message.context_id not in (None, status.context_id):
        raise RpcError(Code.PARAMS, "contextId is not that of the task")


class QueueService:
    """The `TaskService` of one queue. It takes as many tasks at once as the capsule's lifecycle allows."""

    def __init__(self, queue: TaskQueue, lifecycle: Lifecycle) -> None:
        self.queue = queue
        self.store = queue.store
        self._takes_messages = lifecycle.task_acceptance != "none"
        self._capacity = 1 + (lifecycle.queue_depth if lifecycle.task_acceptance == "queue" else 0)
        self._fetched_id: str | None = None  # the last task to finish, once its caller has seen that
        self._fetched = asyncio.Event()

    def submit(self, message: IncomingMessage) -> TaskStatus:
        """Queues a new task, adds to one that has not ended, or replies to a task's question.

        A rejected message is not stored, so that the caller can send it again.
        """
        envelope = message.envelope
        if not self._takes_messages:
            raise RpcError(Code.METHOD, "this capsule accepts no messages: its task_acceptance is none")
        if earlier := self.store.find_by_message(envelope.caller, envelope.message_id):
            return self._mark_fetched(earlier)
        queued = self._addressed_task(message)
        if queued and queued is self.queue.asking:
            self.queue.answer(queued, message)
        elif queued:
            self.queue.follow_up(queued, message)
        else:
            task = Task(message.full_text, "a2a", context_id=message.context_id or new_id("ctx"), envelope=envelope)
            if reason := self._rejection_reason(envelope.chain):
                return TaskStatus(task.id, task.context_id, "rejected", note=reason)
            queued = self.queue.add(task, message.files)
        return queued.status

    def find(self, caller: str, task_id: str | None) -> TaskStatus:
        """Returns a caller's task. With no id, that is its oldest unfinished task, or else its latest."""
        if task_id:
            found = self.store.find(caller, task_id)
        else:
            ongoing = [each.status for each in self.queue.open.values() if each.task.caller == caller]
            found = next(iter(ongoing or self.store.search(caller, Query(size=1)).statuses), None)
        if not found:
            raise RpcError(Code.NO_TASK, f"there is no task {task_id or 'yet'}")
        return self._mark_fetched(found)

    async def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]:
        """Yields a task's status now, and then each change until it ends."""
        queued = self.queue.open.get(status.task_id)
        if not queued:
            yield status if status.is_final else self.find(caller, status.task_id)
            return
        async with aclosing(queued.follow()) as changes:
            async for now in changes:
                yield self._mark_fetched(now)

    def cancel(self, caller: str, task_id: str) -> TaskStatus:
        status = self.find(caller, task_id)
        if status.is_final:
            raise RpcError(Code.NOT_CANCELABLE, f"the task has already ended as {status.state}")
        queued = self.queue.open[task_id]
        self.queue.cancel(queued)
        return queued.status

    async def wait_until_fetched(self, seconds: float) -> None:
        """Waits up to `seconds` for a polling caller to fetch the result of the last task."""
        last = self.queue.last_finished
        if last and last.envelope and last.id != self._fetched_id:
            self._fetched.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._fetched.wait(), seconds)

    def _addressed_task(self, message: IncomingMessage) -> QueuedTask | None:
        """Returns the task that a message adds to or answers, or None if the message starts a new task."""
        caller, asking = message.envelope.caller, self.queue.asking
        if not message.task_id:
            # A capsule that delegates names the task when it means to reply.
            if not asking or asking.task.caller != caller or message.envelope.chain:
                return None
            return asking if message.context_id in (None, asking.task.context_id) else None
        check_takes_message(self.find(caller, message.task_id), message)
        queued = self.queue.open.get(message.task_id)
        if not queued or queued.is_ending:
            raise RpcError(Code.UNSUPPORTED, "the task is ending; leave out taskId")
        if queued is not asking and len(queued.unread) >= MAX_UNREAD_MESSAGES:
            raise RpcError(
                Code.UNSUPPORTED, f"the task has {MAX_UNREAD_MESSAGES} messages to read; send it again later"
            )
        return queued

    def _rejection_reason(self, chain: tuple[str, ...]) -> str | None:
        queue = self.queue
        if queue.id in chain:
            return "the calls form a cycle: this capsule is itself waiting for the sender"
        if len(queue.open) >= self._capacity or len(queue.waiting) >= self._capacity + MAX_CANCELED_WAITING:
            return "the queue is full" if self._capacity > 1 else "the capsule is busy, and takes one task at a time"
        return "the capsule is shutting down" if queue.is_closed else None

    def _mark_fetched(self, status: TaskStatus) -> TaskStatus:
        """Returns `status`, and ends `wait_until_fetched` if it is the result of the last task."""
        last = self.queue.last_finished
        if status.is_final and last and status.task_id == last.id:
            self._fetched_id = last.id
            self._fetched.set()
        return status
