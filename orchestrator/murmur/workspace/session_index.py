"""Remembers which capsule each session in a folder belongs to, so that `trace.retain` reads each trace only once."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from murmur.disk import lock_folder
from murmur.errors import MurError
from murmur.locations import murmur_home
from murmur.trace.addresses import is_withheld, session_ids_in
from murmur.trace.events import SessionStart
from murmur.trace.reader import read_events
from murmur.trace.writer import TRACE_FILE


def capsules_in(folder: Path) -> dict[str, str | None]:
    """The capsule's name for each session folder in `folder`, by the session's id, oldest first.

    It is None where `capsule_of` gives that. If the index cannot be read or written, every trace is read.
    """
    index = murmur_home() / "retention" / f"{hashlib.sha256(bytes(folder)).hexdigest()[:32]}.json"
    known: dict[str, str | None] = {}
    with suppress(OSError, ValueError, TypeError), lock_folder(index.parent):
        known = dict(json.loads(index.read_bytes()))
    capsules = {name: known.get(name) or capsule_of(folder / name) for name in session_ids_in(folder)}
    with suppress(OSError):
        index.parent.mkdir(0o700, parents=True, exist_ok=True)
        with lock_folder(index.parent):
            index.write_text(json.dumps(capsules))
    return capsules


def capsule_of(session: Path) -> str | None:
    """The name of a session's capsule, from its trace.

    It is None for a session that is still starting, a warm sandbox that nobody has taken, and an unreadable trace.
    """
    trace = session / TRACE_FILE
    with suppress(MurError, OSError):
        if trace.is_file() and not trace.is_symlink() and not is_withheld(session):
            first = next(read_events(trace), None)
            return first.capsule_name if isinstance(first, SessionStart) else None
    return None
