"""`trace.retain`: removes a capsule's old sessions, and never one that is running or waits for a bucket."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.ids import id_timestamp_ms
from murmur.locations import PROJECT_FOLDER
from murmur.manifest.schema import TraceRetention
from murmur.trace.addresses import created_at, traces_in
from murmur.trace.events import TaskStart
from murmur.trace.reader import is_running, read_events
from murmur.trace.writer import TRACE_FILE
from murmur.workspace.layout import LOGS_FOLDER
from murmur.workspace.session_index import capsule_of, capsules_in
from murmur.workspace.trees import remove_tree

STARTING_SECONDS = 60  # a session's folder is made a moment before its trace is locked
UNSENT_FILE = f"{LOGS_FOLDER}/unsent.json"  # which a server keeps there until the record is in its bucket


def apply_retention(own: Path, capsule_name: str, retain: TraceRetention, notify: Notify) -> None:
    """Removes the capsule's expired sessions from beside the session folder `own`, which is always kept.

    Other capsules may have sessions in the same place.
    """
    capsules, now = capsules_in(own.parent), time.time()
    created = {name: id_timestamp_ms(name) for name, capsule in capsules.items() if capsule == capsule_name}
    ages = [(name, now - milliseconds / 1000) for name, milliseconds in created.items() if milliseconds is not None]
    removed = []
    for rank, (name, age) in enumerate(reversed(ages), 1):
        is_surplus, is_old = rank > (retain.max_sessions or rank), age > (retain.max_age or age)
        if name == own.name or not (is_surplus or is_old) or is_unsent(own.parent / name):
            continue
        trace = own.parent / name / TRACE_FILE
        expired = is_surplus or age - _seconds_before_a_task(trace) > (retain.max_age or age)
        if expired and capsule_of(trace.parent) == capsule_name and not is_running(trace):  # never by the index alone
            remove_session(trace.parent, notify)
            removed.append(name)
    for folder in filter(_never_started, (own.parent / name for name, capsule in capsules.items() if not capsule)):
        remove_session(folder, notify)
    if removed and own.parent.name == PROJECT_FOLDER:
        _remove_snapshots(own.parent.parent, notify, removed)


def is_unsent(session: Path) -> bool:
    """Whether a session's record has yet to reach the bucket of the server that ran it."""
    return os.path.lexists(session / UNSENT_FILE)


def _never_started(folder: Path) -> bool:
    """Whether `mur` was killed before the first event. Such a folder names no capsule, and holds nothing to lose."""
    trace = folder / TRACE_FILE
    with suppress(OSError, RecursionError):
        status = folder.lstat()
        is_old_enough = stat.S_ISDIR(status.st_mode) and time.time() - status.st_mtime > STARTING_SECONDS
        return is_old_enough and created_at(trace) is not None and _is_blank(folder) and not is_running(trace)
    return False


def _is_blank(path: Path) -> bool:
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        children = sorted(path.iterdir(), key=lambda child: child.name != TRACE_FILE)  # the trace usually decides
        return all(map(_is_blank, children))
    return not status.st_size or path.name in (".gitignore", ".git")  # ours, and its temporary name


def _seconds_before_a_task(trace: Path) -> float:
    """How long a session waited for its first task. A warm sandbox may wait for days, which must not count as age."""
    with suppress(MurError):
        events = read_events(trace)
        start, task = next(events, None), next((each for each in events if isinstance(each, TaskStart)), None)
        if start and start.timestamp and task and task.timestamp:
            return (task.timestamp - start.timestamp) / 1000
    return 0


def remove_session(folder: Path, notify: Notify) -> None:
    """Removes a session's folder, and the snapshots of any workdir in it.

    It does nothing while another session runs in such a workdir, and a failure is only a warning.
    """
    try:
        workdirs = _workdirs_within(folder)
        if any(is_running(trace) for workdir in workdirs for trace in traces_in(workdir / PROJECT_FOLDER)):
            return
        remove_tree(folder)
        for workdir in workdirs:
            _remove_snapshots(workdir, notify)
    except FileNotFoundError:
        pass  # another launch is removing it too
    except (OSError, RecursionError, MurError) as error:
        notify(Notice("warning", f"cannot remove the session {folder}: {error}"))


def _workdirs_within(folder: Path) -> list[Path]:
    """The folders at or below `folder` that have been a session's `--workdir`."""
    return [Path(parent).parent for parent, _, _ in os.walk(folder) if os.path.basename(parent) == PROJECT_FOLDER]


def _remove_snapshots(workdir: Path, notify: Notify, session_ids: Sequence[str] | None = None) -> None:
    """Removes the snapshots of these sessions, or of all that are gone. Others may have lost only their folders."""
    from murmur.workspace.snapshots.history import remove_expired, remove_orphans  # slow to load, and seldom needed

    try:
        if session_ids is None:
            remove_orphans(workdir)
        else:
            remove_expired(workdir, session_ids)
    except MurError as error:
        notify(Notice("warning", f"trace.retain {error.message}", error.hint))
