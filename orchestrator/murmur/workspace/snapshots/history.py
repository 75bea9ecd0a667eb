"""A session's snapshots, from the first to their removal."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from murmur.disk import is_gone
from murmur.errors import MurError
from murmur.locations import PROJECT_FOLDER
from murmur.trace.addresses import is_withheld
from murmur.trace.reader import is_running
from murmur.trace.writer import TRACE_FILE
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.snapshots.comparison import compare
from murmur.workspace.snapshots.restore import unpack
from murmur.workspace.snapshots.scan import Rescan, Scan, WholeScan
from murmur.workspace.snapshots.snapshot import Change, Snapshot
from murmur.workspace.snapshots.store import (
    CopyRecord,
    SnapshotRecord,
    Store,
    open_store,
    store_folder,
    stored_workdirs,
)

REFS_AND_INDEX = ("HEAD", "index", "packed-refs", "refs")


class History:
    """One session's snapshots and undos, read from a store that is held open."""

    def __init__(self, store: Store, workdir: Path, session_id: str) -> None:
        self.store, self.workdir, self.session_id = store, workdir, session_id
        if not (record := store.record(session_id)):
            raise MurError("E-SNP-001", f"the snapshots of {session_id} have been removed")
        self.record = record
        self.before = store.snapshot(self.record.before)

    def now(self) -> Snapshot:
        """Takes a snapshot of the workdir as it is now, by the ignore rules of the session's start."""
        lists = map(self.store.changes, self.record.change_lists if self.record.copy else ())
        return Rescan(self.store, self.workdir, self.before, (each.path for found in lists for each in found)).take()

    def changes(self, now: Snapshot | None = None) -> list[Change]:
        """The session's changes: from its start to its end or, if there is no snapshot of that, to now.

        For a session that worked in a copy, they are those that were last collected from it.
        """
        if copy := self.record.copy:
            return self.store.changes(copy.work) if copy.work else []
        after = self.store.snapshot(self.record.after) if self.record.after else now or self.now()
        return compare(self.store, self.before, after)

    def left_out(self) -> dict[str, str]:
        """The changed paths of a copy that do not come back, each with the reason."""
        digest = self.record.copy and self.record.copy.left_out
        return dict(json.loads(self.store.get(digest))) if digest else {}

    def save(self, **values: Any) -> None:
        """Changes these fields of the record, and commits it."""
        self.record = self.record._replace(**values)
        self.store.save(self.session_id, self.record)

    @property
    def is_applied(self) -> bool:
        """Whether the workdir has been given the session's changes, and they have not been undone."""
        return len(self.record.reversals) % 2 == bool(self.record.copy)

    @property
    def is_partly_applied(self) -> bool:
        """Whether an apply has been cut short, and neither finished nor undone since."""
        return self.is_applied and bool(self.record.copy and self.record.copy.is_applying)

    @property
    def awaits_apply(self) -> bool:
        """Whether the session worked in a copy, and the workdir has never been given its changes."""
        return bool(self.record.copy) and not self.record.reversals

    @property
    def is_undone(self) -> bool:
        return bool(self.record.reversals) and not self.is_applied

    @property
    def is_running(self) -> bool:
        return not self.record.after and is_running(self._trace(self.session_id))

    def running(self) -> list[str]:
        """The ids of the sessions that are running in the workdir."""
        return _running(self.store, self.workdir)

    def overlapping(self) -> list[str]:
        """The ids of the other sessions that ran in the workdir at the same time as this one."""
        if self.record.copy:
            return []
        spans = {each: self._span(each, record) for each, record in self.store.records().items() if not record.copy}
        start, end = spans.pop(self.session_id)
        return [session_id for session_id, span in spans.items() if span[0] < end and start < span[1]]

    def applied_copies(self) -> Iterator["History"]:
        """The histories of the workdir's sessions that worked in a copy, and whose work it has now."""
        for session_id, record in self.store.records().items():
            if record.copy and record.reversals and (other := History(self.store, self.workdir, session_id)).is_applied:
                yield other

    def drift_to(self, other: "History") -> list[Change]:
        """How the workdir changed from this session's start to another's."""
        return [change for change in compare(self.store, self.before, other.before) if change.is_kept]

    def _span(self, session_id: str, record: SnapshotRecord) -> tuple[float, float]:
        if record.ended_at or is_running(self._trace(session_id)):
            return record.started_at, record.ended_at or float("inf")
        with suppress(OSError):
            return record.started_at, self._trace(session_id).stat().st_mtime_ns
        return record.started_at, record.started_at

    def _trace(self, session_id: str) -> Path:
        return _session_folder(self.workdir, session_id) / TRACE_FILE


def take_first(workdir: Path, session_id: str, excluded: Collection[str], *, in_copy: bool = False) -> dict[str, str]:
    """Takes and saves a session's first snapshot. Returns the paths that could not be stored, with the reasons."""
    with open_store(workdir) as store:
        last = store.record()
        scan = Scan(store, workdir, excluded, store.snapshot(last.after or last.before) if last else None)
        before = scan.take()
        git = _snapshot_refs_and_index(store, workdir / DOT_GIT, last.git if last else None)
        copy = CopyRecord() if in_copy else None
        store.save(session_id, SnapshotRecord(store.put_value(before), before.taken_at, git, copy=copy))
    return scan.skipped


def take_over_first(workdir: Path, session_id: str, parent_id: str) -> None:
    """Gives a session that works in a fork of another's copy the first snapshot of that other."""
    with open_history(workdir, parent_id) as history:
        history.store.save(session_id, SnapshotRecord(*history.record[:3], copy=CopyRecord()))


def take_last(workdir: Path, session_id: str) -> list[Change]:
    """Takes and saves a session's last snapshot. Returns its changes since the first."""
    with open_history(workdir, session_id) as history:
        store, after = history.store, history.now()
        history.save(after=store.put_value(after), ended_at=after.taken_at)
        return compare(store, history.before, after)


def workdir_of(session: Path) -> Path | None:
    """The workdir of the session in this folder, if there is a snapshot of it."""
    if not (workdir := _stored_workdir(session)):
        return None
    with open_store(workdir) as store:
        return workdir if store.record(session.name) else None


def traces_with_snapshots(workdir: Path) -> list[Path]:
    """Where the traces of a workdir's snapshotted sessions belong. `git clean` may have removed them."""
    if not _with_stores(workdir):
        return []
    with open_store(workdir) as store:
        return [_session_folder(workdir, each) / TRACE_FILE for each in store.records() if not is_unused(workdir, each)]


def is_unused(workdir: Path, session_id: str) -> bool:
    """Whether a workdir's session is a pool's that nobody has taken. What its set-up did is no work of the user's."""
    return is_withheld(_session_folder(workdir, session_id))


def running_near(workdir: Path) -> dict[str, Path]:
    """The workdir of each session that is running in this one, or in a folder above or below it, by its id."""
    running: dict[str, Path] = {}
    for each in stored_workdirs():
        if each.is_relative_to(workdir) or workdir.is_relative_to(each):
            with suppress(MurError), open_store(each) as store:  # another folder's damaged store must not stop a run
                running |= dict.fromkeys(_running(store, each), each)
    return running


def earlier_change(session: Path, *, unapplied: bool = False) -> str | None:
    """The last session before the one in this folder whose changes the workdir has, or with `unapplied` lacks."""
    if not (workdir := _stored_workdir(session)):
        return None
    with open_store(workdir) as store:
        for session_id, record in reversed(store.records().items()):
            if is_unused(workdir, session_id):
                continue
            if session_id < session.name and (record.copy or (record.after and not unapplied)):
                history = History(store, workdir, session_id)
                if history.is_applied != unapplied and any(change.is_kept for change in history.changes()):
                    return session_id
    return None


@contextmanager
def open_history(workdir: Path, session_id: str) -> Iterator[History]:
    """Opens a session's history, with the workdir's store locked. Raises MurError if its snapshots are gone."""
    with open_store(workdir) as store:
        yield History(store, workdir, session_id)


def unpack_first(session: Path, folder: Path) -> list[str]:
    """Writes out the workdir as the session found it. Returns the paths that were there, but are not stored."""
    with open_history(session.parent.parent, session.name) as history:
        return unpack(history.store, history.before, folder)


def rewind_git(session: Path, git: Path) -> None:
    """Gives a copy of the workdir's `.git` the refs and the index that the session found."""
    with open_history(session.parent.parent, session.name) as history:
        if not history.record.git or not _is_real_folder(git):
            return
        for path in (git / name for name in REFS_AND_INDEX):
            if _is_real_folder(path):
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        unpack(history.store, history.store.snapshot(history.record.git), git)


def list_orphans(workdir: Path | None = None) -> list[Path]:
    """The folders of sessions that are gone, but still have snapshots. By default, those of every workdir."""
    orphans = []
    for each in _with_stores(workdir):
        with open_store(each) as store:
            orphans += _orphans(store, each)
    return orphans


def remove_orphans(workdir: Path | None = None) -> list[Path]:
    """Removes the snapshots of what `list_orphans` gives, and returns that."""
    removed = []
    for each in _with_stores(workdir):
        with open_store(each) as store:
            if (orphans := _orphans(store, each)) or not store.records():
                store.remove(folder.name for folder in orphans)
            removed += orphans
    return removed


def remove_expired(workdir: Path, session_ids: Collection[str]) -> None:
    """Removes the snapshots of those of these sessions whose folders are gone."""
    if _with_stores(workdir):
        with open_store(workdir) as store:
            needed = {each for each, record in store.records().items() if _holds_work(record)}
            expired = (each for each in session_ids if each not in needed and is_gone(_session_folder(workdir, each)))
            store.remove(expired, lazily=True)


def remove_snapshots_of(workdir: Path, session_id: str) -> None:
    """Removes one session's snapshots, even if the work in its copy was never applied."""
    if _with_stores(workdir):
        with open_store(workdir) as store:
            store.remove([session_id], lazily=True)


def _running(store: Store, workdir: Path) -> list[str]:
    unfinished = (each for each, record in store.records().items() if not record.after and not record.copy)
    return [each for each in unfinished if is_running(_session_folder(workdir, each) / TRACE_FILE)]


def _stored_workdir(session: Path) -> Path | None:
    records = session.resolve().parent
    return records.parent if records.name == PROJECT_FOLDER and store_folder(records.parent).is_dir() else None


def _with_stores(workdir: Path | None) -> list[Path]:
    return [each for each in ([workdir] if workdir else stored_workdirs()) if store_folder(each).is_dir()]


def _orphans(store: Store, workdir: Path) -> list[Path]:
    spare = (each for each, record in store.records().items() if not _holds_work(record))
    return [folder for each in spare if is_gone(folder := _session_folder(workdir, each))]


def _holds_work(record: SnapshotRecord) -> bool:
    """Whether a session's record is needed to apply the work in its copy."""
    return bool(record.copy and not record.copy.is_settled)


def _session_folder(workdir: Path, session_id: str) -> Path:
    return workdir / PROJECT_FOLDER / session_id


def _snapshot_refs_and_index(store: Store, git: Path, previous: str | None) -> str | None:
    """Stores a snapshot of a repository's refs and index, for a replay. Returns its digest."""
    if not _is_real_folder(git) or not os.path.isfile(git / "HEAD") or (git / "reftable").exists():
        return None
    others = set(os.listdir(git)).difference(REFS_AND_INDEX)
    return store.put_value(WholeScan(store, git, others, store.snapshot(previous) if previous else None).take())


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
