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
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from murmur.errors import MurError, Notice, io_error
from murmur.ids import id_timestamp_ms
from murmur.locations import murmur_home

if TYPE_CHECKING:
    from murmur.sandbox.recorded import RecordedSandbox

_ENTRY_FILE = "session.json"
_PIPE = "stop"
_CONTEXT_FILE = "context"
_DRAFT_SECONDS = 3600


@dataclass(frozen=True)
class RunningSession:
    """A running session's entry in the registry, as `mur ps` shows it."""

    url: str
    pid: int
    session_id: str
    name: str
    version: str
    workdir: str

    @property
    def started(self) -> float:
        return (id_timestamp_ms(self.session_id) or 0) / 1000

    @property
    def is_running(self) -> bool:
        return _write_to_pipe(_registry() / self.session_id, b"")

    @property
    def context_id(self) -> str | None:
        """The context that a served session is for. A message must name it to reach that session."""
        with contextlib.suppress(OSError, ValueError):
            return str(json.loads((_registry() / self.session_id / _CONTEXT_FILE).read_bytes()))
        return None

    def set_context(self, context_id: str) -> None:
        with contextlib.suppress(OSError):  # the session may not be listed at all
            (_registry() / self.session_id / _CONTEXT_FILE).write_text(json.dumps(context_id))

    def stop(self) -> None:
        """Asks the session to stop, and does not wait for it."""
        _write_to_pipe(_registry() / self.session_id, b".")


@contextlib.contextmanager
def registered(sandbox: "RecordedSandbox", url: str) -> Iterator[RunningSession]:
    """Lists a session for `mur ps`, `send` and `stop`. If the home folder cannot be written, that is only a warning."""
    manifest, layout = sandbox.capsule.manifest, sandbox.layout
    entry = RunningSession(url, os.getpid(), layout.session_id, manifest.name, manifest.version, str(layout.folder))
    folder, draft = _registry() / entry.session_id, _registry() / f".{entry.session_id}"
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        try:
            running()  # clears away what killed sessions left
            draft.mkdir(mode=0o700, parents=True)
            (draft / _ENTRY_FILE).write_text(json.dumps(asdict(entry)))
            os.mkfifo(draft / _PIPE, 0o600)
            pipe = os.open(draft / _PIPE, os.O_RDWR | os.O_NONBLOCK)
            stack.callback(os.close, pipe)
            draft.rename(folder)  # only now, or it could be taken for dead
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            problem = io_error(error, f"write to {_registry()}").message
            sandbox.notify(Notice("warning", f"{problem}; `mur ps` will not show this session"))
        else:
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            loop.add_reader(pipe, lambda: sandbox.stop() if os.read(pipe, 4096) else None)
            stack.callback(loop.remove_reader, pipe)
        yield entry


def running() -> list[RunningSession]:
    """The running sessions, oldest first. The entries of dead ones are removed."""
    entries = []
    for folder in sorted(_registry().glob("ses_*")):
        with contextlib.suppress(OSError, ValueError, TypeError):  # it is ending, or is another user's
            if _write_to_pipe(folder, b""):
                entries.append(RunningSession(**json.loads((folder / _ENTRY_FILE).read_bytes())))
            else:
                shutil.rmtree(folder)
    return entries


def abandoned_entries() -> Iterator[Path]:
    """The folders of sessions that were killed, including those that were killed while they registered."""
    for folder in sorted(_registry().glob("*ses_*")):
        with contextlib.suppress(OSError):  # it is ending, or is another user's
            is_registering = folder.name.startswith(".") and time.time() - folder.stat().st_mtime < _DRAFT_SECONDS
            if not is_registering and not _write_to_pipe(folder, b""):
                yield folder


def find(address: str, *, by_url: bool = False) -> RunningSession:
    """The session that has this capsule name, id or end of an id. Raises MurError unless there is exactly one.

    With `by_url`, sessions of that name which share a URL count as one.
    """
    entries = running()
    found = [each for each in entries if each.name == address]
    found = found or [each for each in entries if address and each.session_id.endswith(address.lower())]
    if not found:
        raise MurError("E-A2A-002", f"no running capsule matches {address!r}", "`mur ps` lists them")
    if len({each.url if by_url and each.name == address else each for each in found}) > 1:
        ids = ", ".join(each.session_id for each in found)
        raise MurError("E-A2A-002", f"{address!r} matches {len(found)} sessions: {ids}", "name one by its id")
    return found[0]


def _registry() -> Path:
    return murmur_home() / "running"


def _write_to_pipe(folder: Path, data: bytes) -> bool:
    """Writes `data` to a session's pipe. Returns whether a session is reading it."""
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
