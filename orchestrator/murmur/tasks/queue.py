"""A session's queue of tasks. Whoever owns it puts tasks in and follows them; a worker takes them out."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from typing import Protocol

from murmur.tasks.history import HistoryMessage, extended
from murmur.tasks.task import File, IncomingMessage, State, Task, TaskStatus


class StatusSink(Protocol):
    """Where a queue saves the status of its tasks."""

    def add(self, caller: str, status: TaskStatus) -> None:
        """Takes a new task. Raises MurError to refuse it."""

    def save(self, caller: str, status: TaskStatus) -> None:
        """Takes a change of a task."""


def first_status(task: Task, mask: Callable[[str], str]) -> TaskStatus:
    """The status of a task that has just been accepted."""
    first = HistoryMessage(task.envelope.message_id if task.envelope else task.id, "user", mask(task.text))
    return TaskStatus(task.id, task.context_id, "submitted", history=extended((), first))


class QueuedTask:
    """A task that has been accepted, and its state."""

    def __init__(self, task: Task, status: TaskStatus, files: tuple[File, ...]) -> None:
        self.task = task
        self.status = status
        self.files = files  # those that came with its messages, until the worker takes them
        self.unread: list[str] = []  # the texts that its caller has added, until the agent takes them
        self.is_ending = False  # its agent has finished, and will read no more
        self.on_cancel: Callable[[], object] | None = None  # set while it runs
        self.reply: asyncio.Future[str] | None = None  # to its question
        self.followers: set[asyncio.Queue[TaskStatus]] = set()

    def take_files(self) -> tuple[File, ...]:
        files, self.files = self.files, ()
        return files

    async def follow(self) -> AsyncGenerator[TaskStatus]:
        """Yields the task's status now, and then each change until it ends."""
        changes: asyncio.Queue[TaskStatus] = asyncio.Queue()
        changes.put_nowait(self.status)
        self.followers.add(changes)
        try:
            while not (status := await changes.get()).is_final:
                yield status
            yield status
        finally:
            self.followers.remove(changes)


class TaskQueue:
    """Holds tasks from their arrival to their end, and saves each change of state. It knows nothing of A2A."""

    def __init__(self, store: StatusSink, mask: Callable[[str], str] = str) -> None:
        """`mask` takes the secrets out of a caller's text, before that goes into a task's history."""
        self._mask = mask
        self.id = os.urandom(8).hex()  # sent along with each call, so that a cycle of calls can be detected
        self._store = store
        self.open: dict[str, QueuedTask] = {}  # those that have not ended, by id, oldest first
        self.waiting: deque[QueuedTask] = deque()  # a canceled one keeps its place, so that the worker records it
        self.last_finished: Task | None = None
        self.is_closed = False
        self._busy = asyncio.Event()
        self._idle = asyncio.Event()

    # The owner's side

    @property
    def asking(self) -> QueuedTask | None:
        """The task that is waiting for a reply to its question."""
        return next((each for each in self.open.values() if each.reply and not each.reply.done()), None)

    def add(self, task: Task, files: tuple[File, ...] = ()) -> QueuedTask:
        """Accepts a task. Raises MurError if it cannot be stored."""
        status = first_status(task, self._mask)
        self._store.add(task.caller, status)
        queued = self.open[task.id] = QueuedTask(task, status, files)
        self.waiting.append(queued)
        self._idle.clear()
        self._busy.set()
        return queued

    def answer(self, queued: QueuedTask, message: IncomingMessage) -> None:
        """Gives the task that is `asking` its reply."""
        assert queued.reply
        self._receive(queued, message, "working")
        queued.reply.set_result(message.full_text)

    def follow_up(self, queued: QueuedTask, message: IncomingMessage) -> None:
        """Adds a message to a task that waits or works, for its agent to read."""
        self._receive(queued, message, "working" if queued.on_cancel else "submitted")
        queued.unread.append(message.full_text)

    def cancel(self, queued: QueuedTask) -> None:
        """Cancels a task. A waiting task ends at once, and a running one when its worker has stopped it."""
        if queued.on_cancel:
            queued.on_cancel()
        else:
            self._set_state(queued, "canceled")

    def abandon(self, state: State, note: str) -> None:
        """Closes the queue, and ends every task that has not ended."""
        self.close()
        for queued in list(self.open.values()):
            self._set_state(queued, state, note=note)

    async def until_idle(self) -> None:
        """Waits until the worker has nothing to do."""
        while not self._idle.is_set():
            await self._idle.wait()

    async def until_busy(self) -> None:
        """Waits until the worker has a task."""
        await self._busy.wait()

    # The worker's side

    async def take(self) -> QueuedTask:
        """Waits for the next task. It may have been canceled meanwhile."""
        while not self.waiting:
            self._busy.clear()
            self._idle.set()
            await self._busy.wait()
        return self.waiting.popleft()

    def begin(self, queued: QueuedTask, on_cancel: Callable[[], object]) -> None:
        """Marks a task as working. `on_cancel` is called if it is canceled while it runs."""
        queued.on_cancel = on_cancel
        self._set_state(queued, "working")

    async def ask(self, queued: QueuedTask, question: str) -> str:
        """Holds a running task as input-required, until its caller replies."""
        queued.reply = asyncio.get_running_loop().create_future()
        self._set_state(queued, "input-required", note=question)
        return await queued.reply

    def finish(self, queued: QueuedTask, state: State, answer: str, note: str, files: tuple[File, ...]) -> None:
        """Ends a task with its result, unless it has already ended."""
        if not queued.status.is_final:
            self.last_finished = queued.task
            self._set_state(queued, state, answer, note, files)

    def close(self) -> None:
        """Marks the queue as closed: no worker will take another task."""
        self.is_closed = True

    def _receive(self, queued: QueuedTask, message: IncomingMessage, state: State) -> None:
        received = HistoryMessage(message.envelope.message_id, "user", self._mask(message.full_text))
        queued.status = replace(queued.status, history=extended(queued.status.history, received))
        queued.files += message.files
        self._set_state(queued, state)

    def _set_state(
        self, queued: QueuedTask, state: State, answer: str = "", note: str = "", files: tuple[File, ...] = ()
    ) -> None:
        task, history = queued.task, queued.status.history
        status = TaskStatus(task.id, task.context_id, state, answer, note, files=files, history=history)
        if state == "input-required":
            status = replace(status, history=extended(history, HistoryMessage(status.note_id, "agent", note)))
        queued.status = status
        if status.is_final:
            queued.files = ()
            queued.unread.clear()
            del self.open[task.id]
        for follower in queued.followers:
            follower.put_nowait(status)
        self._store.save(task.caller, status)
