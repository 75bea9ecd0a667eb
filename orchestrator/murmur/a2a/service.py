"""Attaches A2A to a queue of tasks: what each caller may see and do."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Protocol

from murmur.a2a.admission import check_cancelable, check_takes_message, deliver, rejection_reason
from murmur.a2a.errors import Code, RpcError
from murmur.ids import new_id
from murmur.manifest.schema import Lifecycle
from murmur.tasks.queue import TaskQueue
from murmur.tasks.store import Page, Query, TaskStore
from murmur.tasks.task import IncomingMessage, Task, TaskStatus


class TaskService(Protocol):
    """What A2A's methods act on: one queue, or a served capsule with many. Each method raises RpcError."""

    async def submit(self, message: IncomingMessage) -> TaskStatus: ...
    async def find(self, caller: str, task_id: str | None) -> TaskStatus: ...
    async def search(self, caller: str, query: Query) -> Page: ...
    def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]: ...
    async def cancel(self, caller: str, task_id: str) -> TaskStatus: ...


def no_such_task(task_id: str | None) -> RpcError:
    return RpcError(Code.NO_TASK, f"there is no task {task_id or 'yet'}")


class QueueService:
    """The `TaskService` of one queue, which saves to `store`. It takes as many tasks at once as `lifecycle` allows."""

    def __init__(self, queue: TaskQueue, store: TaskStore, lifecycle: Lifecycle) -> None:
        self.queue = queue
        self._store = store
        self._lifecycle = lifecycle
        self._fetched_id: str | None = None  # the last task to finish, once its caller has seen that
        self._fetched = asyncio.Event()

    async def submit(self, message: IncomingMessage) -> TaskStatus:
        """Queues a new task, adds to one that has not ended, or replies to a task's question.

        A rejected message is not stored, so that the caller can send it again.
        """
        envelope = message.envelope
        if self._lifecycle.task_acceptance == "none":
            raise RpcError(Code.METHOD, "this capsule accepts no messages: its task_acceptance is none")
        if earlier := self._store.find_by_message(envelope.caller, envelope.message_id):
            return self._mark_fetched(earlier)
        if message.task_id:
            check_takes_message(await self.find(envelope.caller, message.task_id), message)
        if delivered := deliver(self.queue, message):
            return delivered
        task = Task(message.full_text, "a2a", context_id=message.context_id or new_id("ctx"), envelope=envelope)
        if reason := rejection_reason(self.queue, self._lifecycle, envelope.chain):
            return TaskStatus(task.id, task.context_id, "rejected", note=reason)
        return self.queue.add(task, message.files).status

    async def find(self, caller: str, task_id: str | None) -> TaskStatus:
        """Returns a caller's task. With no id, that is its oldest unfinished task, or else its latest."""
        if task_id:
            found = self._store.find(caller, task_id)
        else:
            ongoing = [each.status for each in self.queue.open.values() if each.task.caller == caller]
            found = next(iter(ongoing or self._store.search(caller, Query(size=1)).statuses), None)
        if not found:
            raise no_such_task(task_id)
        return self._mark_fetched(found)

    async def search(self, caller: str, query: Query) -> Page:
        return self._store.search(caller, query)

    async def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]:
        """Yields a task's status now, and then each change until it ends."""
        queued = self.queue.open.get(status.task_id)
        if not queued:
            yield status if status.is_final else await self.find(caller, status.task_id)
            return
        async with aclosing(queued.follow()) as changes:
            async for now in changes:
                yield self._mark_fetched(now)

    async def cancel(self, caller: str, task_id: str) -> TaskStatus:
        check_cancelable(await self.find(caller, task_id))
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

    def _mark_fetched(self, status: TaskStatus) -> TaskStatus:
        """Returns `status`, and ends `wait_until_fetched` if it is the result of the last task."""
        last = self.queue.last_finished
        if status.is_final and last and status.task_id == last.id:
            self._fetched_id = last.id
            self._fetched.set()
        return status
