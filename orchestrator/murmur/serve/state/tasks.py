"""The tasks of served capsules, with the ids of their messages and their output files."""

import time
import zlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, delete, func, select, update

from murmur.serve.state.database import put
from murmur.serve.state.tables import files, messages, tasks
from murmur.tasks.store import Query, decode_status, encode_status, message_ids
from murmur.tasks.task import File, TaskStatus

KEEP_SECONDS = 7 * 24 * 3600


class Owner(NamedTuple):
    """Whose tasks. Every lookup names an owner, so a caller can find no other's."""

    capsule: str
    caller: str


def add(connection: Connection, owner: Owner, status: TaskStatus, replica_id: str | None) -> bool:
    """Stores a task, unless it is there already. Returns whether it was new."""
    row = {"id": status.task_id, **owner._asdict(), "context": status.context_id, "replica": replica_id}
    if is_new := put(connection, tasks, row | _columns(status), replace=False):
        _add_parts(connection, owner, status)
    return is_new


def change(connection: Connection, owner: Owner, status: TaskStatus) -> bool:
    """Stores a task's new status, and returns whether that is now the stored one.

    A task that has ended never changes, so of two replicas that would end it, only the first does.
    """
    is_it = tasks.c.id == status.task_id
    if connection.execute(update(tasks).where(is_it, tasks.c.replica.is_not(None)).values(_columns(status))).rowcount:
        _add_parts(connection, owner, status)
        return True
    stored: str | None = connection.scalar(select(tasks.c.status).where(is_it))
    return stored == encode_status(status)  # a write that was repeated


def fail_all(connection: Connection, replica_id: str, note: str) -> list[tuple[Owner, TaskStatus]]:
    """Fails the tasks that a replica has left unfinished, and returns them."""
    rows = connection.execute(select(tasks).where(tasks.c.replica == replica_id).order_by(tasks.c.id)).all()
    failed = ((Owner(row.capsule, row.caller), as_failed(decode_status(row.status), note)) for row in rows)
    return [(owner, status) for owner, status in failed if change(connection, owner, status)]


def as_failed(status: TaskStatus, note: str) -> TaskStatus:
    return replace(status, state="failed", note=note, changed=time.time())


def find(connection: Connection, owner: Owner, task_id: str) -> TaskStatus | None:
    text = connection.scalar(select(tasks.c.status).where(_is_of(owner), tasks.c.id == task_id))
    status = decode_status(text) if text else None
    if not status or not status.is_final:
        return status
    rows = connection.execute(
        select(files.c.name, files.c.data).where(files.c.task == task_id).order_by(files.c.number)
    )
    return replace(status, files=tuple(File(*row) for row in rows))


def of_message(connection: Connection, owner: Owner, message_id: str) -> str | None:
    """The id of the task that a message went to."""
    task_id: str | None = connection.scalar(select(messages.c.task).filter_by(**owner._asdict(), id=message_id))
    return task_id


def search(
    connection: Connection, owner: Owner, query: Query, skipped: Collection[str]
) -> tuple[list[TaskStatus], int]:
    """Returns a page of tasks and one more, the last to change first and without their files, and how many match."""
    terms = [_is_of(owner), tasks.c.changed >= query.since, tasks.c.id.not_in(skipped)]
    terms += [tasks.c.context == query.context_id] if query.context_id else []
    terms += [tasks.c.state == query.state] if query.state else []
    total = connection.scalar(select(func.count()).where(*terms)) or 0
    terms += [tasks.c.position < query.before] if query.before else []
    page = select(tasks.c.status).where(*terms).order_by(tasks.c.position.desc()).limit(query.size + 1)
    return [decode_status(text) for text in connection.scalars(page)], total


def position(status: TaskStatus) -> int:
    """A task's place in listings: the time of its last change, with two more digits to break a tie."""
    return round(status.changed * 1e6) * 100 + zlib.crc32(status.task_id.encode()) % 100


def forget_old(connection: Connection, most: int) -> int:
    """Deletes up to `most` of the tasks that ended more than KEEP_SECONDS ago, and returns how many."""
    is_old = tasks.c.replica.is_(None) & (tasks.c.changed < time.time() - KEEP_SECONDS)
    old = connection.scalars(select(tasks.c.id).where(is_old).limit(most).with_for_update(skip_locked=True)).all()
    for table, column in ((files, files.c.task), (messages, messages.c.task), (tasks, tasks.c.id)):
        connection.execute(delete(table).where(column.in_(old)))
    return len(old)


def _is_of(owner: Owner) -> ColumnElement[bool]:
    return and_(tasks.c.capsule == owner.capsule, tasks.c.caller == owner.caller)


def _columns(status: TaskStatus) -> dict[str, Any]:
    columns = {"state": status.state, "changed": status.changed, "position": position(status)}
    return {**columns, "status": encode_status(status), **({"replica": None} if status.is_final else {})}


def add_message(connection: Connection, owner: Owner, message_id: str, task_id: str) -> None:
    put(connection, messages, {**owner._asdict(), "id": message_id, "task": task_id}, replace=False)


def _add_parts(connection: Connection, owner: Owner, status: TaskStatus) -> None:
    for message_id in message_ids(status):
        add_message(connection, owner, message_id, status.task_id)
    for number, file in enumerate(status.files):
        put(connection, files, {"task": status.task_id, "number": number, **vars(file)}, replace=True)
