"""A served capsule's tasks and their files, kept across restarts."""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

from murmur.errors import MurError, io_error
from murmur.locations import murmur_home
from murmur.serve.logs import log
from murmur.tasks.store import TaskStore
from murmur.tasks.task import File, TaskStatus

KEEP_SECONDS = 7 * 24 * 3600
_IS_OPEN = "state IN ('submitted', 'working', 'input-required')"


class PersistentTaskStore(TaskStore):
    """A `TaskStore` that survives a restart, and also keeps each task's output files.

    `on_end` is called with the caller and the status of each task that ends.
    """

    # The lock keeps a second server out, and lets WAL mode work with no shared memory, as on a network volume.
    _SETTINGS = """
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS files (task, name, data, PRIMARY KEY (task, name));
    """

    def __init__(self, capsule: str, on_end: Callable[[str, TaskStatus], None]) -> None:
        folder = murmur_home() / "serve"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise io_error(error, f"create {folder}") from None
        super().__init__(folder / f"{quote(capsule, safe='')}.db")
        self._on_end = on_end
        self._unsaved: dict[str, TaskStatus] = {}

    def recover(self) -> None:
        """Locks the database, and marks as failed the tasks that the last server left unfinished."""
        try:
            self._run("CREATE INDEX IF NOT EXISTS by_caller ON tasks (caller, position)")
        except MurError as error:
            raise MurError(error.code, error.message, "only one `mur serve` at a time can host a capsule") from None
        for caller, text in self._run(f"SELECT caller, status FROM tasks WHERE {_IS_OPEN}"):
            lost = TaskStatus(**json.loads(text))
            self.save(
                caller, TaskStatus(lost.task_id, lost.context_id, "failed", note="the server died before it ended")
            )

    def forget_old(self) -> None:
        """Deletes the tasks that ended more than KEEP_SECONDS ago."""
        old, before = f"SELECT id FROM tasks WHERE changed < ? AND NOT {_IS_OPEN}", time.time() - KEEP_SECONDS
        for table, column in (("files", "task"), ("messages", "task"), ("tasks", "id")):
            self._run(f"DELETE FROM {table} WHERE {column} IN ({old})", before)

    def save(self, caller: str, status: TaskStatus) -> None:
        """Stores a task's status and files.

        If the disk is full, a new task raises MurError. One that was already accepted still ends, and its status is
        kept in memory.
        """
        try:
            for file in status.files:  # first, so that a task is never seen to have ended without them
                self._run("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", status.task_id, file.name, file.data)
            super().save(caller, status)
            self._unsaved.pop(status.task_id, None)
        except MurError as error:
            log(error.message, logging.ERROR, code=error.code, task_id=status.task_id)
            if status.state == "submitted":
                raise
            lost = "its files could not be stored" if status.files else ""
            self._unsaved[status.task_id] = replace(status, note="; ".join(filter(None, [status.note, lost])), files=())
        if status.is_final:
            self._on_end(caller, status)

    def find(self, caller: str, task_id: str) -> TaskStatus | None:
        if not (status := super().find(caller, task_id)):
            return None
        if unsaved := self._unsaved.get(task_id):
            return unsaved
        rows = self._run("SELECT name, data FROM files WHERE task = ? ORDER BY rowid", task_id)
        return replace(status, files=tuple(File(*row) for row in rows))
