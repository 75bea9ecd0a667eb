"""The records in a server's sessions folder: whose each is, and which are still to be sent to the bucket.

Both are kept in one file in the session's `logs/`, where no sandbox can write. It is renamed once the record is sent.
So the queue needs no store of its own, and whatever removes a session leaves nothing of it behind.
"""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from murmur.disk import replace_file
from murmur.errors import io_error
from murmur.serve.records.protocol import SESSION_ID
from murmur.text import compact_json
from murmur.trace.addresses import session_ids_in
from murmur.trace.archive import pack
from murmur.trace.reader import is_running
from murmur.trace.writer import TRACE_FILE
from murmur.workspace.layout import LOGS_FOLDER
from murmur.workspace.retention import UNSENT_FILE, is_unsent

CALLER_FILE = f"{LOGS_FOLDER}/caller.json"


def set_caller(session: Path, caller: str, capsule: str, *, unsent: bool) -> None:
    """Notes whose a session is. Raises MurError."""
    file = session / (UNSENT_FILE if unsent else CALLER_FILE)
    try:
        replace_file(file, compact_json({"caller": caller, "capsule": capsule}))
    except OSError as error:
        raise io_error(error, f"write {file}") from None


def caller_of(session: Path) -> str | None:
    """The name of a session's caller, or None if it has none."""
    for name in (UNSENT_FILE, CALLER_FILE):  # in the order of the rename, so that one of them is always found
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads((session / name).read_bytes())["caller"])
    return None


def mark_sent(session: Path) -> None:
    """Takes a session out of the queue. Raises MurError."""
    try:
        (session / UNSENT_FILE).rename(session / CALLER_FILE)
    except FileNotFoundError:
        pass  # a replica that shares the folder has sent it too
    except OSError as error:
        raise io_error(error, f"rename {session / UNSENT_FILE}") from None


def has_ended(session: Path) -> bool:
    return not is_running(session / TRACE_FILE)


def unsent_in(sessions: Path) -> list[Path]:
    """The sessions that have ended, or whose server was killed, and that are not in the bucket yet. Oldest first."""
    folders = (sessions / name for name in session_ids_in(sessions))
    return [folder for folder in folders if is_unsent(folder) and has_ended(folder)]


def archive_of(session: Path) -> IO[bytes]:
    """A temporary file with a session's record, which the caller closes. Raises MurError."""
    try:
        archive = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            pack(session, archive)
            archive.seek(0)
        except BaseException:
            archive.close()
            raise
    except OSError as error:
        raise io_error(error, f"pack the record in {session}") from None
    return archive


class CallerIndex:
    """Finds a caller's sessions in a folder that other replicas may share. It reads each session's caller once."""

    def __init__(self, sessions: Path) -> None:
        self.folder = sessions
        self._callers: dict[str, str | None] = {}

    def sessions_of(self, caller: str, after: str) -> list[Path]:
        """The caller's sessions whose ids sort after `after`, oldest first."""
        known, names = self._callers, filter(SESSION_ID.fullmatch, session_ids_in(self.folder))
        callers = {name: caller_of(self.folder / name) if known.get(name) is None else known[name] for name in names}
        self._callers = callers
        return [self.folder / name for name, owner in callers.items() if owner == caller and name > after]
