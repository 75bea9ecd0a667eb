"""The state of each of a session's tasks. It is on disk, so that memory does not grow with their number."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from murmur.errors import MurError
from murmur.tasks.history import HistoryMessage
from murmur.tasks.task import State, TaskStatus

if TYPE_CHECKING:
    import sqlite3

# The file does not outlive its session, so it need not survive a crash.
_SCHEMA = """
PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -256;
CREATE TABLE IF NOT EXISTS tasks (
    position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, caller, context, state, changed, status
);
CREATE TABLE IF NOT EXISTS messages (caller, id, task, PRIMARY KEY (caller, id));
"""
_SAVE = "INSERT OR REPLACE INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?)"
_MATCHING = """
FROM tasks WHERE caller = ? AND context = ifnull(?, context) AND state = ifnull(?, state) AND changed >= ?
AND id NOT IN (SELECT value FROM json_each(?))
"""
_UNSAVED_POSITION = 10**17  # above every row's, since an unsaved status is newer


@dataclass(frozen=True)
class Query:
    """Which of a caller's tasks to list, and which page of them."""

    context_id: str | None = None
    state: State | None = None
    since: float = 0
    size: int = 50
    before: int | None = None  # the `next` of the page before

    def matches(self, status: TaskStatus) -> bool:
        in_context = self.context_id in (None, status.context_id)
        return in_context and self.state in (None, status.state) and status.changed >= self.since


@dataclass(frozen=True)
class Page:
    """One page of the tasks that match a `Query`."""

    statuses: list[TaskStatus]  # the last to change comes first
    total: int
    next: int | None


class TaskStore:
    """Keeps the latest status of each task in SQLite, and finds a task by its id or by its message's.

    A caller finds only its own tasks. With no path, SQLite uses a temporary file. A status that cannot be written, as
    on a full disk, is held in memory and written with a later one.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._unsaved: dict[str, tuple[str, TaskStatus]] = {}  # with its caller, by task, oldest change first

    def add(self, caller: str, status: TaskStatus) -> None:
        """Stores a new task. Raises MurError if it cannot be written, so that what is held in memory stays bounded."""
        if self._database or self._unsaved:
            self._flush()
            self._write(caller, status)
        else:  # so that a session with one task, which nobody queries, never opens the file
            self._unsaved[status.task_id] = caller, status

    def save(self, caller: str, status: TaskStatus) -> None:
        """Stores a change of a task that has been added."""
        self._unsaved.pop(status.task_id, None)
        self._unsaved[status.task_id] = caller, status
        if self._database:
            with suppress(MurError):
                self._flush()

    def find(self, caller: str, task_id: str) -> TaskStatus | None:
        if unsaved := self._unsaved.get(task_id):
            return unsaved[1] if unsaved[0] == caller else None
        return self._read(caller, task_id)

    def find_by_message(self, caller: str, message_id: str) -> TaskStatus | None:
        """Returns the task that a message went to, so that a message which is sent again is not acted on twice."""
        for status in self._unsaved_of(caller):
            if message_id in message_ids(status):
                return status
        rows = self._run("SELECT task FROM messages WHERE caller = ? AND id = ?", caller, message_id)
        return self.find(caller, rows[0][0]) if rows else None

    def search(self, caller: str, query: Query) -> Page:
        """Returns a page of a caller's tasks, without their files."""
        before = query.before or 1 << 62
        terms = (caller, query.context_id, query.state, query.since, json.dumps(list(self._unsaved)))
        ((total,),) = self._run(f"SELECT count(*) {_MATCHING}", *terms)
        unsaved = list(
            enumerate(map(encode_status, filter(query.matches, self._unsaved_of(caller))), _UNSAVED_POSITION)
        )
        paged = f"SELECT position, status {_MATCHING} AND position < ? ORDER BY position DESC LIMIT ?"
        rows = [row for row in reversed(unsaved) if row[0] < before] + self._run(paged, *terms, before, query.size + 1)
        statuses = [decode_status(text) for _, text in rows[: query.size]]
        return Page(statuses, total + len(unsaved), rows[query.size - 1][0] if len(rows) > query.size else None)

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _unsaved_of(self, caller: str) -> list[TaskStatus]:
        return [status for owner, status in self._unsaved.values() if owner == caller]

    def _flush(self) -> None:
        """Writes the unsaved statuses, in order. Raises MurError at the first that cannot be written."""
        for caller, status in list(self._unsaved.values()):
            self._write(caller, status)
            del self._unsaved[status.task_id]

    def _write(self, caller: str, status: TaskStatus) -> None:
        with self._connected() as database, database:  # all of it or none
            database.execute("BEGIN")
            text = encode_status(status)
            self._run(_SAVE, status.task_id, caller, status.context_id, status.state, status.changed, text)
            for message_id in message_ids(status):
                self._run("INSERT OR IGNORE INTO messages VALUES (?, ?, ?)", caller, message_id, status.task_id)

    def _read(self, caller: str, task_id: str) -> TaskStatus | None:
        rows = self._run("SELECT status FROM tasks WHERE caller = ? AND id = ?", caller, task_id)
        return decode_status(rows[0][0]) if rows else None

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._connected() as database:
            return database.execute(statement, values).fetchall()

    @contextmanager
    def _connected(self) -> Iterator["sqlite3.Connection"]:
        """Gives the database, and turns its errors into MurError."""
        import sqlite3  # slow to load, and a session that nobody calls never needs it

        try:
            if not self._database:
                database = sqlite3.connect(self._path or "", isolation_level=None)
                database.executescript(_SCHEMA)
                self._database = database
            yield self._database
        except sqlite3.Error as error:
            place = self._path or "a temporary file"
            raise MurError("E-IO-003", f"cannot keep the state of tasks in {place}: {error}") from None


def decode_status(text: str) -> TaskStatus:
    """Parses the `status` column. A row from before tasks had a history has none."""
    fields = json.loads(text)
    return TaskStatus(**fields | {"history": tuple(HistoryMessage(**each) for each in fields.get("history", ()))})


def encode_status(status: TaskStatus) -> str:
    return json.dumps({name: value for name, value in vars(status).items() if name != "files"}, default=vars)


def message_ids(status: TaskStatus) -> list[str]:
    return [message.id for message in status.history if message.role == "user"]
