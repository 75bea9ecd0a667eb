"""Stored conversations in the database, so that a context can go on at any replica."""

import asyncio
import time
from functools import partial

from sqlalchemy import Connection, delete, func, select

from murmur.agent.conversation.store import (
    MAX_READ_BYTES,
    ContextKey,
    ConversationStore,
    StoredTask,
    parse_line,
    stored_line,
)
from murmur.manifest.inference import ConversationRetention
from murmur.serve.state.database import Database, put
from murmur.serve.state.pending import PendingWrites
from murmur.serve.state.tables import conversations


class SharedConversations(ConversationStore):
    """A `ConversationStore` whose lines are rows. Call `add` in the event loop, and `read` from another thread."""

    def __init__(
        self, database: Database, writes: PendingWrites, store: str, retain: ConversationRetention | None
    ) -> None:
        super().__init__(store, retain)
        self._database = database
        self._writes = writes
        self._loop = asyncio.get_running_loop()

    def read(self, key: ContextKey) -> list[StoredTask]:
        lines = asyncio.run_coroutine_threadsafe(self._read_lines(key), self._loop).result()
        return [task for task in map(parse_line, lines) if task and not self._has_expired(task.time)]

    def add(self, key: ContextKey, task: StoredTask) -> None:
        write = partial(self._database.write, self._add, self._path(key).stem, task, stored_line(task))
        self._writes.add(("conversation", task.task_id), write)

    async def _read_lines(self, key: ContextKey) -> list[bytes]:
        await self._writes.flush()
        return await self._database.read(_last_lines, self.folder.name, self._path(key).stem)

    def _add(self, connection: Connection, name: str, task: StoredTask, line: bytes) -> None:
        store, table = self.folder.name, conversations
        add_line(connection, store, name, task, line)
        if self._retain.max_age:
            connection.execute(
                delete(table).filter_by(store=store).where(table.c.time < time.time() - self._retain.max_age)
            )
        if self._retain.max_messages:  # only whole tasks go, and the newest always stays
            since = func.sum(table.c.messages).over(order_by=table.c.time.desc()).label("messages")
            counted = select(table.c.task, since).filter_by(store=store, name=name).subquery()
            excess = select(counted.c.task).where(counted.c.messages > self._retain.max_messages)
            is_excess = table.c.task.in_(excess) & (table.c.task != task.task_id)
            connection.execute(delete(table).filter_by(store=store, name=name).where(is_excess))


def add_line(connection: Connection, store: str, name: str, task: StoredTask, line: bytes) -> bool:
    """Stores one task of a conversation, unless it is there already. Returns whether it was new."""
    row = {"store": store, "name": name, "task": task.task_id, "time": task.time}
    return put(connection, conversations, row | {"messages": len(task.messages), "line": line}, replace=False)


def _last_lines(connection: Connection, store: str, name: str) -> list[bytes]:
    table = conversations
    since = func.sum(func.length(table.c.line)).over(order_by=table.c.time.desc()).label("size")
    sized = select(table.c.line, table.c.time, since).filter_by(store=store, name=name).subquery()
    return list(connection.scalars(select(sized.c.line).where(sized.c.size <= MAX_READ_BYTES).order_by(sized.c.time)))
