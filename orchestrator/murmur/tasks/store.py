"""The state of each of a session's tasks. It is on disk, so that memory does not grow with their number."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from murmur.errors import MurError
from murmur.tasks.task import State, TaskStatus

if TYPE_CHECKING:
    import sqlite3

FIRST_ROWS = 4  # kept in memory: enough for one task, so that a session which nobody queries never opens the file

_SCHEMA = """
CREATE TABLE IF NOT EXISTS tasks (
    position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, caller, context, state, changed, status
);
CREATE TABLE IF NOT EXISTS messages (caller, id, task, PRIMARY KEY (caller, id));
"""
_SAVE = "INSERT OR REPLACE INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?)"
_MATCHING = "FROM tasks WHERE caller = ? AND context = ifnull(?, context) AND state = ifnull(?, state) AND changed >= ?"


@dataclass(frozen=True)
class Query:
    """Which of a caller's tasks to list, and which page of them."""

    context_id: str | None = None
    state: State | None = None
    since: float = 0
    size: int = 50
    before: int | None = None  # the `next` of the page before


@dataclass(frozen=True)
class Page:
    """One page of the tasks that match a `Query`."""

    statuses: list[TaskStatus]  # the last to change comes first
    total: int
    next: int | None


class TaskStore:
    """Keeps the latest status of each task in SQLite, and finds a task by its id or by its message's.

    A caller finds only its own tasks. With no path, SQLite uses a temporary file.
    """

    # The file does not outlive its session, so it need not survive a crash.
    _SETTINGS = """
    PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -256;
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._first_rows: list[tuple[object, ...]] = []

    def save(self, caller: str, status: TaskStatus) -> None:
        fields = {name: value for name, value in vars(status).items() if name != "files"}
        row = (status.task_id, caller, status.context_id, status.state, status.changed, json.dumps(fields))
        if self._database or len(self._first_rows) == FIRST_ROWS:
            self._run(_SAVE, *row)
        else:
            self._first_rows.append(row)

    def find(self, caller: str, task_id: str) -> TaskStatus | None:
        rows = self._run("SELECT status FROM tasks WHERE caller = ? AND id = ?", caller, task_id)
        return TaskStatus(**json.loads(rows[0][0])) if rows else None

    def link(self, caller: str, message_id: str, task_id: str) -> None:
        """Records which task a message went to, so that a message which is sent again starts no second task."""
        self._run("INSERT INTO messages VALUES (?, ?, ?)", caller, message_id, task_id)

    def find_by_message(self, caller: str, message_id: str) -> TaskStatus | None:
        rows = self._run("SELECT task FROM messages WHERE caller = ? AND id = ?", caller, message_id)
        return self.find(caller, rows[0][0]) if rows else None

    def search(self, caller: str, query: Query) -> Page:
        terms = (caller, query.context_id, query.state, query.since)
        ((total,),) = self._run(f"SELECT count(*) {_MATCHING}", *terms)
        paged = f"SELECT position, status {_MATCHING} AND position < ? ORDER BY position DESC LIMIT ?"
        rows = self._run(paged, *terms, query.before or 1 << 62, query.size + 1)
        statuses = [TaskStatus(**json.loads(status)) for _, status in rows[: query.size]]
        return Page(statuses, total, rows[-2][0] if len(rows) > query.size else None)

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _run(self, statement: str, *values: object) -> list[Any]:
        import sqlite3  # slow to load, and a session that nobody calls never needs it

        try:
            if not self._database:
                self._database = sqlite3.connect(self._path or "", isolation_level=None)
                self._database.executescript(self._SETTINGS + _SCHEMA)
                self._database.executemany(_SAVE, self._first_rows)
                self._first_rows.clear()
            return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            place = self._path or "a temporary file"
            raise MurError("E-IO-003", f"cannot keep the state of tasks in {place}: {error}") from None
