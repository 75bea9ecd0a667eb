"""A session's queue of tasks. Callers put tasks in and follow them; the agent takes them out, one at a time."""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection
from typing import Protocol

from murmur.a2a.refusals import Code, RpcError
from murmur.a2a.store import Query, TaskStore
from murmur.a2a.tasks import File, Incoming, State, Status, Task
from murmur.ids import new_id
from murmur.manifest.schema import Lifecycle

MAX_CANCELED_WAITING = 100  # they keep their place in the queue, so that the agent records them


class Desk(Protocol):
    """What callers deal with: one inbox, or something that stands before many."""

    @property
    def store(self) -> TaskStore: ...
    def submit(self, message: Incoming) -> Status: ...
    def find(self, caller: str, task_id: str | None) -> Status: ...
    def follow(self, caller: str, status: Status) -> AsyncGenerator[Status]: ...
    def cancel(self, caller: str, task_id: str) -> Status: ...


class Ticket:
    """A task that has been accepted, as the agent holds it."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.status = Status(task.id, task.context_id, "submitted")
        self.on_cancel: Callable[[], object] | None = None  # set while it runs
        self.reply: asyncio.Future[str] | None = None  # to its question
        self.followers: set[asyncio.Queue[Status]] = set()


class Inbox:
    def __init__(self, lifecycle: Lifecycle, store: TaskStore) -> None:
        self.id = os.urandom(8).hex()
        self.store = store
        self.takes_messages = lifecycle.task_acceptance != "none"
        self._capacity = 1 + (lifecycle.queue_depth if lifecycle.task_acceptance == "queue" else 0)
        self._open: dict[str, Ticket] = {}  # those that have not ended, oldest first
        self._waiting: deque[Ticket] = deque()
        self._arrival = asyncio.Event()
        self._closed = False
        self._uncollected: str | None = None  # the last task to end, until its caller has seen that
        self._collection = asyncio.Event()

    # The callers' side

    def submit(self, message: Incoming) -> Status:
        """A message that is rejected is forgotten, so that it can be sent again."""
        envelope = message.envelope
        if not self.takes_messages:
            raise RpcError(Code.METHOD, "this capsule accepts no messages: its task_acceptance is none")
        if earlier := self.store.find_by_message(envelope.caller, envelope.message_id):
            return self._collect(earlier)
        if (ticket := self._answered_by(message)) and ticket.reply:
            self._move(ticket, "working")
            ticket.reply.set_result(message.text)
        else:
            task = Task(message.text, "a2a", context_id=message.context_id or new_id("ctx"), envelope=envelope)
            if reason := self._why_not(task):
                return Status(task.id, task.context_id, "rejected", note=reason)
            ticket = self.add(task)
        self.store.link(envelope.caller, envelope.message_id, ticket.task.id)
        return ticket.status

    def find(self, caller: str, task_id: str | None) -> Status:
        """With no id: the caller's oldest task that has not ended, or else its last."""
        if task_id:
            found = self.store.find(caller, task_id)
        else:
            ongoing = [ticket.status for ticket in self._open.values() if ticket.task.caller == caller]
            found = next(iter(ongoing or self.store.search(caller, Query(size=1)).statuses), None)
        if not found:
            raise RpcError(Code.NO_TASK, f"there is no task {task_id or 'yet'}")
        return self._collect(found)

    async def follow(self, caller: str, status: Status) -> AsyncGenerator[Status]:
        """The task as it is now, and then each change until it ends."""
        ticket = self._open.get(status.task_id)
        if not ticket:
            yield status if status.is_final else self.find(caller, status.task_id)
            return
        changes: asyncio.Queue[Status] = asyncio.Queue()
        changes.put_nowait(ticket.status)
        ticket.followers.add(changes)
        try:
            while not (status := await changes.get()).is_final:
                yield status
            yield self._collect(status)
        finally:
            ticket.followers.remove(changes)

    def cancel(self, caller: str, task_id: str) -> Status:
        """A task that is running ends a moment later."""
        status = self.find(caller, task_id)
        if status.is_final:
            raise RpcError(Code.NOT_CANCELABLE, f"the task has already ended as {status.state}")
        ticket = self._open[task_id]
        if ticket.on_cancel:
            ticket.on_cancel()
        else:
            self._move(ticket, "canceled")
        return ticket.status

    # The agent's side

    def add(self, task: Task) -> Ticket:
        """Queues a task, whatever the lifecycle allows."""
        ticket = Ticket(task)
        self.store.save(task.caller, ticket.status)
        self._open[task.id] = ticket
        self._waiting.append(ticket)
        self._arrival.set()
        return ticket

    @property
    def waiting(self) -> list[Task]:
        return [ticket.task for ticket in self._waiting]

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    @property
    def is_asking(self) -> bool:
        return any(ticket.reply and not ticket.reply.done() for ticket in self._open.values())

    @property
    def open_ids(self) -> Collection[str]:
        """Those of the tasks that have not ended."""
        return self._open.keys()

    async def take(self) -> Ticket:
        """It may have been canceled while it waited."""
        while not self._waiting:
            self._arrival.clear()
            await self._arrival.wait()
        return self._waiting.popleft()

    def begin(self, ticket: Ticket, on_cancel: Callable[[], object]) -> None:
        ticket.on_cancel = on_cancel
        self._move(ticket, "working")

    async def ask(self, question: str) -> str:
        """Holds the running task as input-required, until its caller replies."""
        ticket = next(ticket for ticket in self._open.values() if ticket.on_cancel)
        ticket.reply = asyncio.get_running_loop().create_future()
        self._move(ticket, "input-required", note=question)
        return await ticket.reply

    def finish(self, ticket: Ticket, state: State, answer: str, note: str, files: tuple[File, ...] = ()) -> None:
        if not ticket.status.is_final:
            self._uncollected = ticket.task.id if ticket.task.envelope else None
            self._collection.clear()
            self._move(ticket, state, answer, note, files)

    def close(self) -> None:
        """From now on, every message is rejected."""
        self._closed = True

    def abandon(self, state: State, note: str) -> None:
        """Ends every task that has not ended."""
        self.close()
        for ticket in list(self._open.values()):
            self._move(ticket, state, note=note)

    async def linger(self, seconds: float) -> None:
        """Gives a caller that polls the time to fetch the last answer."""
        if self._uncollected:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._collection.wait(), seconds)

    def _answered_by(self, message: Incoming) -> Ticket | None:
        caller = message.envelope.caller
        asking = (each for each in self._open.values() if each.reply and not each.reply.done())
        ticket = next((each for each in asking if each.task.caller == caller), None)
        in_context = ticket and message.context_id in (None, ticket.task.context_id)
        if not message.task_id:
            # A capsule that delegates names the task when it means to reply.
            return ticket if in_context and not message.envelope.chain else None
        state = self.find(caller, message.task_id).state
        if not ticket or ticket.task.id != message.task_id:
            raise RpcError(Code.UNSUPPORTED, f"the task is {state}, not waiting for input; leave out taskId")
        if not in_context:
            raise RpcError(Code.PARAMS, "contextId is not that of the task")
        return ticket

    def _why_not(self, task: Task) -> str | None:
        if task.envelope and self.id in task.envelope.chain:
            return "the calls form a cycle: this capsule is itself waiting for the sender"
        if len(self._open) >= self._capacity or len(self._waiting) >= self._capacity + MAX_CANCELED_WAITING:
            return "the queue is full" if self._capacity > 1 else "the capsule is busy, and takes one task at a time"
        return "the capsule is shutting down" if self._closed else None

    def _move(
        self, ticket: Ticket, state: State, answer: str = "", note: str = "", files: tuple[File, ...] = ()
    ) -> None:
        status = ticket.status = Status(ticket.task.id, ticket.task.context_id, state, answer, note, files=files)
        if status.is_final:
            del self._open[status.task_id]
        for follower in ticket.followers:
            follower.put_nowait(status)
        self.store.save(ticket.task.caller, status)

    def _collect(self, status: Status) -> Status:
        if status.task_id == self._uncollected:
            self._collection.set()
        return status
