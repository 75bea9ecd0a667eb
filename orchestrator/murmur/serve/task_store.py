"""A served capsule's tasks and their files, kept across restarts."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from murmur.errors import MurError, io_error
from murmur.file_names import name_list
from murmur.locations import murmur_home
from murmur.serve.logs import log
from murmur.tasks.store import TaskStore, decode_status
from murmur.tasks.task import File, TaskStatus

KEEP_SECONDS = 7 * 24 * 3600
RETRY_SECONDS = 1
MAX_UNSAVED_FILE_BYTES = 128 << 20  # held in memory while the disk is full
_IS_OPEN = "state IN ('submitted', 'working', 'input-required')"


class PersistentTaskStore(TaskStore):
    """A `TaskStore` that survives a restart, and also keeps each task's output files.

    `on_end` is called with the caller and the status of each task that ends. What a full disk kept from being written
    is tried again until there is room.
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
        self._retry: asyncio.TimerHandle | None = None

    def recover(self) -> None:
        """Locks the database, and marks as failed the tasks that the last server left unfinished."""
        try:
            self._run("CREATE INDEX IF NOT EXISTS by_caller ON tasks (caller, position)")
        except MurError as error:
            raise MurError(error.code, error.message, "only one `mur serve` at a time can host a capsule") from None
        for caller, text in self._run(f"SELECT caller, status FROM tasks WHERE {_IS_OPEN}"):
            lost, note = decode_status(text), "the server died before it ended"
            self.save(caller, replace(lost, state="failed", note=note, changed=time.time()))

    def forget_old(self) -> None:
        """Deletes the tasks that ended more than KEEP_SECONDS ago."""
        old, before = f"SELECT id FROM tasks WHERE changed < ? AND NOT {_IS_OPEN}", time.time() - KEEP_SECONDS
        for table, column in (("files", "task"), ("messages", "task"), ("tasks", "id")):
            self._run(f"DELETE FROM {table} WHERE {column} IN ({old})", before)

    def save(self, caller: str, status: TaskStatus) -> None:
        super().save(caller, status)
        if sum(len(file.data) for _, each in self._unsaved.values() for file in each.files) > MAX_UNSAVED_FILE_BYTES:
            super().save(caller, _without_files(status))
        if status.is_final:
            self._on_end(caller, status)

    def close(self) -> None:
        """Tries once more to write what is unsaved. If a task's files do not fit, its state may."""
        for caller, status in self._unsaved.values():
            try:
                self._write(caller, status)
            except MurError:
                try:
                    self._write(caller, _without_files(status))
                except MurError as error:
                    log(f"the task's last state is lost: {error.message}", logging.ERROR, task_id=status.task_id)
        if self._retry:
            self._retry.cancel()
        super().close()

    def _write(self, caller: str, status: TaskStatus) -> None:
        try:
            super()._write(caller, status)
        except MurError as error:
            if not self._retry:
                log(error.message, logging.ERROR, code=error.code, task_id=status.task_id)
                self._retry_later()
            raise

    def _retry_later(self) -> None:
        def retry() -> None:
            with suppress(MurError):
                self._flush()
            self._retry = None
            if self._unsaved:
                self._retry_later()
            else:
                log("no task's state is left unsaved")

        self._retry = asyncio.get_running_loop().call_later(RETRY_SECONDS, retry)

    def _write_rows(self, caller: str, status: TaskStatus) -> None:
        for file in status.files:
            self._run("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", status.task_id, file.name, file.data)
        super()._write_rows(caller, status)

    def _read(self, caller: str, task_id: str) -> TaskStatus | None:
        if not (status := super()._read(caller, task_id)):
            return None
        rows = self._run("SELECT name, data FROM files WHERE task = ? ORDER BY rowid", task_id)
        return replace(status, files=tuple(File(*row) for row in rows))


def _without_files(status: TaskStatus) -> TaskStatus:
    lost = f"its files could not be stored: {name_list([file.name for file in status.files])}" if status.files else ""
    return replace(status, note="; ".join(filter(None, [status.note, lost])), files=())
