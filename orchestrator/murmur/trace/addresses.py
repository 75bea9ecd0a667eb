"""Finds recorded sessions, and the one that a user means."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from murmur.errors import MurError, io_error
from murmur.ids import id_timestamp_ms
from murmur.locations import EVALUATION_PREFIX, PROJECT_FOLDER, SESSIONS_FOLDER, STARTS_FOLDER
from murmur.trace.writer import BLOBS_FOLDER, TRACE_FILE, WITHHELD_FILE

MAX_NAMED = 20  # in the error for an ambiguous address

T = TypeVar("T")

_SEE_LIST = "`mur trace list` shows the recorded sessions"


def find_traces(workdir: Path | None = None) -> list[Path]:
    """The traces of the sessions in a folder, oldest first.

    With no folder, they are those of plain runs and of `--workdir .` runs in the current one.
    """
    if workdir is None:
        return _project_traces(Path())
    # A folder that a capsule has worked in may hold sessions that the capsule made up, beside the real ones.
    return traces_in(workdir / PROJECT_FOLDER) or _oldest_first(traces_in(workdir) + _trial_traces(workdir))


def traces_in(folder: Path, *, withheld: bool = False) -> list[Path]:
    """The traces of the session folders directly in `folder`, oldest first. No link is followed."""
    sessions = (folder / name for name in session_ids_in(folder))
    return [trace for each in sessions if is_withheld(each) == withheld and _is_plain_file(trace := each / TRACE_FILE)]


def session_ids_in(folder: Path) -> list[str]:
    """The names of the session folders directly in `folder`, oldest first. None of them is opened."""
    try:
        with os.scandir(folder) as entries:
            names = [each.name for each in entries if each.name[:4] == "ses_" and each.is_dir(follow_symlinks=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise io_error(error, f"list {folder}") from None
    return sorted(names)


def is_withheld(session: Path) -> bool:
    """Whether this is the folder of a warm sandbox that nobody has taken."""
    return os.path.lexists(f"{session}/{BLOBS_FOLDER}/{WITHHELD_FILE}")


def resolve_address(address: str | None, workdir: Path | None = None, also: Sequence[Path] = ()) -> Path:
    """The trace that a path, `@N`, an id or the end of an id names. None names the newest.

    `also` holds the traces of more sessions to choose from, which need not exist.
    """

    def search() -> list[Path]:
        found = find_traces(workdir) if also else require_traces(workdir)
        others = {trace.parent.name: trace for trace in also}
        for trace in found:
            others.pop(trace.parent.name, None)
        return sorted([*found, *others.values()], key=lambda trace: trace.parent.name)

    return _resolve("@1" if address is None else address, search)


def resolve_in_project(address: str, project: Path) -> Path:
    """The trace that an address names, searched for from `project` in place of the current folder."""
    return _resolve(address, lambda: _required(_project_traces(project), project / SESSIONS_FOLDER))


def require_traces(workdir: Path | None = None) -> list[Path]:
    """As `find_traces`, but raises MurError if there are none."""
    return _required(find_traces(workdir), workdir or f"./{SESSIONS_FOLDER}")


def created_at(trace: Path) -> int | None:
    """When a session was created, in Unix milliseconds, from the id that names its folder."""
    return id_timestamp_ms(trace.parent.name) if trace.parent.name.startswith("ses_") else None


def _project_traces(project: Path) -> list[Path]:
    sessions = project / SESSIONS_FOLDER
    return _oldest_first(traces_in(sessions) + _trial_traces(sessions) + traces_in(project / PROJECT_FOLDER))


def _trial_traces(folder: Path) -> list[Path]:
    """The traces of the evaluations in a folder of sessions."""
    records = folder.glob(f"{EVALUATION_PREFIX}*/{STARTS_FOLDER}/*/{PROJECT_FOLDER}")
    return [trace for each in records for trace in traces_in(each)]


def _oldest_first(traces: list[Path]) -> list[Path]:
    return sorted(traces, key=lambda trace: trace.parent.name)


def _required(traces: list[Path], place: Path | str) -> list[Path]:
    if not traces:
        hint = "record one with `mur run`, or pass --workdir with the folder that holds them"
        raise MurError("E-TRC-002", f"no sessions found in workdir {place}", hint)
    return traces


def _resolve(address: str, search: Callable[[], Sequence[Path]]) -> Path:
    if "/" in address or address.endswith(".jsonl"):
        return Path(address, TRACE_FILE) if os.path.isdir(address) else Path(address)
    if not address:  # most likely an unset variable, which must not quietly mean the newest
        raise MurError("E-TRC-002", "the session address is empty", _SEE_LIST)
    if address.startswith("@"):
        return by_ordinal(address, search())
    return by_id(address, search(), lambda trace: trace.parent.name)


def by_ordinal(address: str, sessions: Sequence[T]) -> T:
    """The one that `@N` names, of sessions that are oldest first."""
    if not re.fullmatch(r"@[0-9]{1,18}", address):
        raise MurError("E-TRC-002", f"'{address}' is not an ordinal", "@1 is the newest session, @2 the one before")
    if not 0 < int(address[1:]) <= len(sessions):
        hint = f"the newest session is @1, and the oldest is @{len(sessions)}"
        raise MurError("E-TRC-002", f"{address} is out of range", hint)
    return sessions[-int(address[1:])]


def by_id(address: str, sessions: Sequence[T], id_of: Callable[[T], str] = str, hint: str = _SEE_LIST) -> T:
    """The one whose id is `address`, or ends in it. `hint` is for when there is none."""
    matches = [each for each in sessions if id_of(each).lower().endswith(address.lower())]
    if len(matches) > 1:
        ids = "".join(f"\n  {id_of(each)}" for each in matches[-MAX_NAMED:])
        message = f"ambiguous: '{address}' matches {len(matches)} sessions{ids}"
        raise MurError("E-TRC-002", message, "give more of the id")
    if matches:
        return matches[0]
    if address.lower().startswith("ses_"):
        raise MurError("E-TRC-002", f"session {address} not found", hint)
    raise MurError("E-TRC-002", f"no session found matching suffix '{address}'", hint)


def _is_plain_file(path: Path) -> bool:
    try:
        return stat.S_ISREG(path.lstat().st_mode)
    except OSError:
        return False
