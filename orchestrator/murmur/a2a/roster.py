"""The sessions that are running for this user: a folder each, under `~/.murmur/running`.

A session holds a named pipe open there. That shows that it is alive, and a byte written to it asks it to stop.
A pid could do neither: it may be reused, and one process may carry many sessions.
"""

import asyncio
import contextlib
import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from murmur.errors import MurError, Notice, Notify, io_error
from murmur.ids import made_at
from murmur.locations import murmur_home

_ENTRY_FILE = "session.json"
_PIPE = "stop"
_TASKS_FILE = "tasks.db"
_DRAFT_SECONDS = 3600


@dataclass(frozen=True)
class Entry:
    url: str
    pid: int
    session_id: str
    name: str
    version: str
    workdir: str

    @property
    def started(self) -> float:
        return (made_at(self.session_id) or 0) / 1000

    @property
    def is_running(self) -> bool:
        return _poke(_roster() / self.session_id, b"")

    def stop(self) -> None:
        """Asks, and does not wait."""
        _poke(_roster() / self.session_id, b".")


@contextlib.contextmanager
def enlisted(entry: Entry, stop: Callable[[], object], notify: Notify) -> Iterator[Path | None]:
    """Gives the path for the session's task store, or None if the home folder cannot be written."""
    folder, draft = _roster() / entry.session_id, _roster() / f".{entry.session_id}"
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as held:
        store: Path | None = folder / _TASKS_FILE
        try:
            running()  # clears away what killed sessions left
            draft.mkdir(mode=0o700, parents=True)
            (draft / _ENTRY_FILE).write_text(json.dumps(asdict(entry)))
            os.mkfifo(draft / _PIPE, 0o600)
            pipe = os.open(draft / _PIPE, os.O_RDWR | os.O_NONBLOCK)
            held.callback(os.close, pipe)
            draft.rename(folder)  # only now, or it could be taken for dead
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            problem = io_error(error, f"write to {_roster()}").message
            notify(Notice("warning", f"{problem}; `mur ps` will not show this session"))
            store = None
        else:
            held.callback(shutil.rmtree, folder, ignore_errors=True)
            loop.add_reader(pipe, lambda: os.read(pipe, 4096) and stop())
            held.callback(loop.remove_reader, pipe)
        yield store


def running() -> list[Entry]:
    """Oldest first."""
    entries = []
    for folder in sorted(_roster().glob("ses_*")):
        with contextlib.suppress(OSError, ValueError, TypeError):  # it is ending, or is another user's
            if _poke(folder, b""):
                entries.append(Entry(**json.loads((folder / _ENTRY_FILE).read_bytes())))
            else:
                shutil.rmtree(folder)
    return entries


def abandoned_entries() -> Iterator[Path]:
    """The folders of sessions that were killed, with those that were killed as they enlisted."""
    for folder in sorted(_roster().glob("*ses_*")):
        with contextlib.suppress(OSError):  # it is ending, or is another user's
            is_enlisting = folder.name.startswith(".") and time.time() - folder.stat().st_mtime < _DRAFT_SECONDS
            if not is_enlisting and not _poke(folder, b""):
                yield folder


def find(address: str) -> Entry:
    """By the capsule's name, or by its session's id or the end of that."""
    entries = running()
    found = [each for each in entries if each.name == address]
    found = found or [each for each in entries if address and each.session_id.endswith(address.lower())]
    if not found:
        raise MurError("E-A2A-002", f"no running capsule matches {address!r}", "`mur ps` lists them")
    if len(found) > 1:
        ids = ", ".join(each.session_id for each in found)
        raise MurError("E-A2A-002", f"{address!r} matches {len(found)} sessions: {ids}", "name one by its id")
    return found[0]


def _roster() -> Path:
    return murmur_home() / "running"


def _poke(folder: Path, data: bytes) -> bool:
    """Whether a session is reading the pipe."""
    try:
        pipe = os.open(folder / _PIPE, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return False
        raise
    with contextlib.suppress(BrokenPipeError, BlockingIOError):
        os.write(pipe, data)
    os.close(pipe)
    return True
