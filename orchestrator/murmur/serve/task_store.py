"""A server's tasks, as its callers may see them."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from murmur.file_names import name_list
from murmur.ids import id_timestamp_ms
from murmur.serve.logs import log
from murmur.serve.metrics import Metrics
from murmur.serve.state import tasks
from murmur.serve.state.database import Database, DatabaseError
from murmur.serve.state.pending import PendingWrites
from murmur.serve.state.tasks import Owner
from murmur.tasks.store import Page, Query, message_ids
from murmur.tasks.task import TaskStatus

MAX_UNSAVED_FILE_BYTES = 128 << 20  # held in memory while the database takes no writes
POLL_SECONDS = 0.25


class PersistentTaskStore:
    """Saves each change of a task in the background, and finds tasks, whichever replica runs them.

    With replicas, a caller is shown a status only once it is stored: this replica may yet die, and another would then
    end the task differently. A lone server also shows what a full disk has kept it from storing.
    """

    def __init__(self, database: Database, writes: PendingWrites, metrics: Metrics) -> None:
        self._database = database
        self._writes = writes
        self._metrics = metrics
        self._unsaved: dict[str, tuple[Owner, TaskStatus]] = {}

    def save(self, owner: Owner, status: TaskStatus) -> None:
        """Takes a change of a task that is in the database."""
        held = sum(len(file.data) for _, each in self._unsaved.values() for file in each.files)
        if self._writes.failure and held + sum(len(file.data) for file in status.files) > MAX_UNSAVED_FILE_BYTES:
            status = _without_files(status)
        self._unsaved[status.task_id] = owner, status
        self._writes.add(status.task_id, partial(self._write, owner, status))

    def drop_unsaved_files(self) -> None:
        """Gives up the files that wait to be written. If those do not fit, their tasks' states may."""
        for owner, status in list(self._unsaved.values()):
            self.save(owner, _without_files(status))

    async def find(self, owner: Owner, task_id: str) -> TaskStatus | None:
        await self._writes.flush()
        return self._shown(owner).get(task_id) or await self._database.read(tasks.find, owner, task_id)

    def find_by_message(self, connection: Connection, owner: Owner, message_id: str) -> str | None:
        """Returns the id of the task that a message went to, so that one which is sent again is not acted on twice."""
        unsaved = (status for its_owner, status in self._unsaved.values() if its_owner == owner)
        found = next((status.task_id for status in unsaved if message_id in message_ids(status)), None)
        return found or tasks.of_message(connection, owner, message_id)

    async def search(self, owner: Owner, query: Query) -> Page:
        """Returns a page of tasks, without their files."""
        await self._writes.flush()
        shown = self._shown(owner)
        found, total = await self._database.read(tasks.search, owner, query, list(shown))
        unsaved = [replace(each, files=()) for each in shown.values() if query.matches(each)]
        found += (each for each in unsaved if not query.before or tasks.position(each) < query.before)
        found.sort(key=tasks.position, reverse=True)
        after = tasks.position(found[query.size - 1]) if len(found) > query.size else None
        return Page(found[: query.size], total + len(unsaved), after)

    async def confirm(self, owner: Owner, status: TaskStatus) -> TaskStatus:
        """Waits until a caller may be shown a status that was saved here, and returns what to show."""
        if not self._database.is_shared:
            await self._writes.flush()
            return status
        await self._writes.wait()
        return await anext(self.poll(owner, status.task_id), status) if status.is_final else status

    async def poll(self, owner: Owner, task_id: str) -> AsyncGenerator[TaskStatus]:
        """Yields a task's stored status, and each change until it ends. It outlasts the replica that runs the task."""
        last = None
        while not (last and last.is_final):
            with suppress(DatabaseError):
                if not (status := await self.find(owner, task_id)):
                    return
                if status != last:
                    yield (last := status)
                    continue
            await asyncio.sleep(POLL_SECONDS)

    def report(self, owner: Owner, status: TaskStatus) -> None:
        """Counts and logs a task that has ended."""
        self._metrics.tasks.labels(owner.capsule, status.state).inc()
        if status.state != "rejected" and (arrived := id_timestamp_ms(status.task_id)):
            self._metrics.task_seconds.labels(owner.capsule).observe(status.changed - arrived / 1000)
        level = logging.WARNING if status.state in ("failed", "rejected") else logging.INFO
        ids = {"context_id": status.context_id, "task_id": status.task_id}
        log(f"task {status.state}", level, None, **owner._asdict(), **ids, note=status.note)

    async def _write(self, owner: Owner, status: TaskStatus) -> None:
        if await self._database.write(tasks.change, owner, status) and status.is_final:
            self.report(owner, status)
        if self._unsaved.get(status.task_id) == (owner, status):
            del self._unsaved[status.task_id]

    def _shown(self, owner: Owner) -> dict[str, TaskStatus]:
        """The unsaved statuses that their owner may see."""
        unsaved = () if self._database.is_shared else self._unsaved.values()
        return {status.task_id: status for its_owner, status in unsaved if its_owner == owner}


@dataclass(frozen=True)
class CapsuleSink:
    """The `StatusSink` of a served capsule's queues."""

    store: PersistentTaskStore
    capsule: str

    def add(self, caller: str, status: TaskStatus) -> None:
        """Does nothing: a served task is stored before it is queued."""

    def save(self, caller: str, status: TaskStatus) -> None:
        self.store.save(Owner(self.capsule, caller), status)


def _without_files(status: TaskStatus) -> TaskStatus:
    lost = f"its files could not be stored: {name_list([file.name for file in status.files])}" if status.files else ""
    return replace(status, note="; ".join(filter(None, [status.note, lost])), files=())
