"""Copies into the database what a lone server has stored in its home folder. Doing so twice changes nothing."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from sqlalchemy import Connection, select

from murmur.agent.conversation.store import parse_line
from murmur.errors import MurError, io_error
from murmur.serve.state import conversations, tables, tasks
from murmur.serve.state.database import SQLITE_FILE, Database, sqlite_database
from murmur.serve.state.tasks import Owner
from murmur.tasks.store import decode_status
from murmur.tasks.task import File, TaskStatus

DIED = "the server died before it ended"
IN_USE_HINT = "only one `mur serve` at a time can host a capsule, unless they share a --database"


class Imported(NamedTuple):
    """How much was new to the database."""

    tasks: int
    conversations: int


async def import_home(database: Database, home: Path) -> Imported:
    """Imports every task and conversation of a home folder, such as `~/.murmur`."""
    added = 0
    for path in sorted((home / "serve").glob("*.db")):
        added += await _import_capsule_file(database, path)
    if (path := home / "serve" / SQLITE_FILE).exists():
        added += await _import_state_file(database, path)
    files = sorted((home / "conversations").glob("*/*.jsonl"))
    return Imported(added, sum([await _import_conversation(database, path) for path in files]))


async def import_capsule(database: Database, folder: Path, capsule: str) -> None:
    """Imports a capsule's `NAME.db`, where version 1 of the format kept its tasks.

    The file stays for an older mur until all its tasks are old enough to be forgotten.
    """
    if (path := folder / f"{quote(capsule, safe='')}.db").exists():
        await _import_capsule_file(database, path)
        with _opened(path) as file:
            is_needed = file.execute("SELECT 1 FROM tasks WHERE changed >= ?", [_oldest_kept()]).fetchone()
        if not is_needed:
            path.unlink()


async def _import_capsule_file(database: Database, path: Path) -> int:
    added = 0
    with _opened(path) as file:
        sent: dict[str, list[str]] = {}
        for message_id, task_id in file.execute("SELECT id, task FROM messages"):
            sent.setdefault(task_id, []).append(message_id)
        for caller, text in file.execute("SELECT caller, status FROM tasks WHERE changed >= ?", [_oldest_kept()]):
            status = decode_status(text)
            rows = file.execute("SELECT name, data FROM files WHERE task = ? ORDER BY rowid", [status.task_id])
            status = replace(status, files=tuple(File(*row) for row in rows))
            added += await database.write(_add, Owner(unquote(path.stem), caller), status, sent.get(status.task_id, []))
    return added


async def _import_state_file(database: Database, path: Path) -> int:
    def listing(connection: Connection) -> list[tuple[Owner, str]]:
        rows = connection.execute(select(tables.tasks.c.capsule, tables.tasks.c.caller, tables.tasks.c.id))
        return [(Owner(capsule, caller), task_id) for capsule, caller, task_id in rows]

    def sent_to(connection: Connection, task_id: str) -> list[str]:
        return list(connection.scalars(select(tables.messages.c.id).filter_by(task=task_id)))

    source, added = sqlite_database(path), 0
    try:
        for owner, task_id in await source.read(listing):
            if status := await source.read(tasks.find, owner, task_id):
                added += await database.write(_add, owner, status, await source.read(sent_to, task_id))
    finally:
        await source.close()
    return added


async def _import_conversation(database: Database, path: Path) -> bool:
    is_new = False
    try:
        with path.open("rb") as file:
            for line in file:
                if task := parse_line(line):
                    is_new |= await database.write(conversations.add_line, path.parent.name, path.stem, task, line)
    except OSError as error:
        raise io_error(error, f"read {path}") from None
    return is_new


def _add(connection: Connection, owner: Owner, status: TaskStatus, message_ids: list[str]) -> bool:
    is_new = tasks.add(connection, owner, status if status.is_final else tasks.as_failed(status, DIED), None)
    for message_id in message_ids if is_new else ():
        tasks.add_message(connection, owner, message_id, status.task_id)
    return is_new


def _oldest_kept() -> float:
    return time.time() - tasks.KEEP_SECONDS


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=0)) as file:
            file.execute("PRAGMA locking_mode = EXCLUSIVE")
            yield file
    except sqlite3.Error as error:
        hint = IN_USE_HINT if error.sqlite_errorname == "SQLITE_BUSY" else "move the file away, to go on without it"
        raise MurError("E-IO-003", f"cannot read the tasks in {path}: {error}", hint) from None
