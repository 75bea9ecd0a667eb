"""Brings a session's work from its copy into the user's folder: all of it or none, and so that it can be undone."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.file_names import folded, lineage, name_list
from murmur.workspace.copies.caches import is_cache
from murmur.workspace.copies.collect import IGNORED, NO_WORK, collect_work
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.no_follow import parent_of
from murmur.workspace.snapshots import restore
from murmur.workspace.snapshots.comparison import in_order
from murmur.workspace.snapshots.history import History, is_unused, open_history
from murmur.workspace.snapshots.scan import is_ignored
from murmur.workspace.snapshots.snapshot import Change, FileEntry, Snapshot, same_content
from murmur.workspace.snapshots.store import SnapshotRecord
from murmur.workspace.snapshots.undo import Reversal, plan_reversal, refuse_blocked, refuse_edited, unfinished


def apply_work(
    history: History, *, with_ignored: bool = False, force: bool = False, is_unasked: bool = False
) -> Reversal:
    """Applies the part of a session's work that the folder does not have yet, and returns what it has done.

    If it raises MurError, the folder is as it was. One that was killed can be run again, or undone. If it
    `is_unasked`, an ignored file that the user has changed too is no conflict: it stays theirs.
    """
    collect_work(history, with_ignored=with_ignored)
    record = history.record.copy
    assert record
    plan = _plan(history, _pending(history))
    refuse_blocked(plan)
    if is_unasked:
        _spare_ignored(history, plan)
    if not force:
        refuse_edited(plan, "after the copy was made")
    if plan.steps:
        _write(history, plan.steps)
    elif record.is_applying:  # it was killed after its last step
        restore.remove_staging(history.workdir)
    with suppress(sqlite3.OperationalError):  # the disk is full, but the folder has it all, and an undo needs no more
        history.save(copy=record._replace(is_applying=False))
        _settle(history)
    return plan


def apply_session(workdir: Path, session_id: str, notify: Notify, *, with_ignored: bool, force: bool) -> list[str]:
    """Applies a session's work, warns of what cannot come back, and returns the paths that it has changed."""
    with open_history(workdir, session_id) as history:
        plan = apply_work(history, with_ignored=with_ignored, force=force)
        remove_if_spent(history)
        notices = refusals(history)
    for notice in notices:
        notify(notice)
    return [step.path for step in plan.steps]


def refusals(history: History) -> list[Notice]:
    """A warning that names the changes which can never come back from a session's copy, if there are any."""
    refused = [f"{path} ({why})" for path, why in history.left_out().items() if why != IGNORED]
    hint = f"the copy is {PrivateCopy.of(history.workdir, history.session_id).files}"
    return [Notice("warning", f"these stay in the copy: {name_list(refused)}", hint)] if refused else []


def note_inherited(history: History) -> None:
    """Stores what a fork begins with. If the folder gets that from the parent, it is no edit of the user's."""
    with suppress(MurError):  # it is over the size limit, so the folder cannot get it
        collect_work(history)
        assert history.record.copy
        history.save(copy=history.record.copy._replace(inherited=history.record.copy.work))


def update_work(history: History) -> None:
    """Collects a session's work from its copy, if that is still there, and applies nothing."""
    if PrivateCopy.of(history.workdir, history.session_id).is_complete:
        collect_work(history)
        _settle(history)


def killed_sessions(folder: Path) -> Iterator[str]:
    """The sessions that were killed with work for this folder in their copies. Each is given only once."""
    for copy in PrivateCopy.all_of(folder):
        with suppress(MurError, OSError), ExitStack() as held:
            copy.lock(held)
            if copy.mark_closed() and not is_unused(folder, copy.session_id):
                with open_history(folder, copy.session_id) as history:
                    update_work(history)
                if history.record.copy and not history.record.copy.is_settled:
                    yield copy.session_id


def is_spent(history: History) -> bool:
    """Whether a session's copy held no change that the user's folder lacks, when its work was last collected."""
    return bool(history.record.copy and history.record.copy.is_settled) and not history.left_out()


def remove_if_spent(history: History) -> None:
    """Removes a session's copy if it is spent, unless the session still runs."""
    if is_spent(history):
        copy = PrivateCopy.of(history.workdir, history.session_id)
        with suppress(BlockingIOError, FileNotFoundError), ExitStack() as held:
            copy.lock(held)
            copy.discard()


def _settle(history: History) -> None:
    """Notes whether the copy can go. Ignored files keep it only until the user has applied the rest."""
    assert history.record.copy
    reasons = set(history.left_out().values()) - NO_WORK - ({IGNORED} if history.is_applied else set())
    history.save(copy=history.record.copy._replace(is_settled=not reasons and not _lacks_work(history)))


def _lacks_work(history: History) -> bool:
    """Whether an apply has anything to do. The folder may have got the work in another way, as by `git merge`."""
    if not (pending := _pending(history)):
        return False
    plan = _plan(history, pending)
    return bool(plan.steps or plan.blocked)


def _applied(history: History) -> list[Change]:
    return history.store.changes(history.record.reversals[-1]) if history.is_applied else []


def _pending(history: History) -> list[Change]:
    """The changes that take the folder from what it should hold by now to what the copy holds."""
    pending = {change.path: change for change in history.changes()}
    for path, had, given in _applied(history):
        if path not in pending:  # the session has taken it back since
            pending[path] = Change(path, given, had)
        elif not history.is_partly_applied:
            pending[path] = pending[path]._replace(old=given)
    return in_order([change for change in pending.values() if not same_content(change.old, change.new)])


def _merged(earlier: Sequence[Change], later: Sequence[Change]) -> list[Change]:
    merged, half_way = {change.path: change for change in earlier}, unfinished(later)
    for change in later:
        first = merged.get(change.path)
        is_continued = first and (change.path in half_way or same_content(first.new, change.old))
        merged[change.path] = change._replace(old=first.old) if first and is_continued else change
    return in_order(list(merged.values()))


def _plan(history: History, changes: Sequence[Change]) -> Reversal:
    now = history.now()
    plan = plan_reversal(history.store, history.workdir, _reversed(changes), now)
    plan.excuse({step.path for step in plan.steps if step.is_folder and step.old and step.new})  # both have made it
    if history.is_partly_applied:
        plan.excuse(unfinished(plan.steps))
    if digest := history.record.copy and history.record.copy.inherited:
        inherited = {change.path: change.new for change in history.store.changes(digest)}
        plan.excuse({path for path, old, _ in plan.steps if path in inherited and same_content(old, inherited[path])})
    plan.blocked.extend(_in_the_way(history, plan.steps, now))
    return plan


def _spare_ignored(history: History, plan: Reversal) -> None:
    """Drops the steps that would overwrite the user's version of a cache, or of a file that git ignores."""
    files = {path for path, old, new in plan.steps if new and not new.is_folder and not (old and old.is_folder)}
    first, edited = history.before, files.intersection(plan.edited)
    in_caches = {path for path in edited if any(is_cache(first, folder) for folder in lineage(path)[:-1])}
    spared = in_caches | {path for path in edited if is_ignored(history.workdir, first, path)}
    plan.steps[:] = [step for step in plan.steps if step.path not in spared]
    plan.spared.update(dict.fromkeys(spared, IGNORED))
    plan.excuse(spared)


def _in_the_way(history: History, steps: Sequence[Change], now: Snapshot) -> Iterator[str]:
    """The user's paths whose names differ from a new one's only by case. On a Mac, they would be overwritten."""
    removed, added = {step.path for step in steps if not step.new}, defaultdict[str, set[str]](set)
    for path in (step.path for step in steps if not step.old):
        name = path.rpartition("/")[2]
        added[path.removesuffix(name)].add(folded(name))
    for prefix, names in added.items():
        present = (prefix + name for name in history.store.listing(now, prefix) if folded(name) in names)
        yield from (path for path in present if path not in removed)


def _write(history: History, steps: Sequence[Change]) -> None:
    """Takes the steps, or on an error or Ctrl-C takes back those that it has taken."""
    store, before = history.store, history.record
    assert before.copy
    with restore.staged(store, history.workdir, steps) as staging:
        # Staging takes time, and an edit that is saved meanwhile is in no snapshot.
        refuse_edited(Reversal(edited=[*_touched(history.workdir, steps)]), "just now")
        # What is about to be done is stored first, so that an undo can always take it back.
        done = before.reversals[:-1] if history.is_applied else before.reversals
        merged = store.put_value(_merged(_applied(history), steps))
        history.save(reversals=(*done, merged), copy=before.copy._replace(is_applying=True))
        try:
            restore.apply(store, history.workdir, steps, staging)
            return
        except (MurError, KeyboardInterrupt) as error:
            cause = error
    _roll_back(history, steps, before, cause)  # with the room that the staged files took
    if isinstance(cause, MurError):
        raise MurError(cause.code, f"nothing was changed: {cause.message}", cause.hint)
    raise cause


def _touched(folder: Path, steps: Sequence[Change]) -> Iterator[str]:
    """The paths at which the folder now has another file than the one that a step is to replace."""
    removed = {folded(step.path) for step in steps if not step.new}  # a name may only be changing its case
    for path, old, _ in steps:
        with suppress(OSError), parent_of(folder, path) as (parent, name):
            now = FileEntry.of(os.lstat(name, dir_fd=parent))
            if not now.is_folder and (now.version != old.version if old else folded(path) not in removed):
                yield path


def _roll_back(history: History, steps: Sequence[Change], before: SnapshotRecord, cause: BaseException) -> None:
    try:
        plan = plan_reversal(history.store, history.workdir, steps, history.now())
        restore.apply(history.store, history.workdir, plan.steps)
    except (MurError, sqlite3.OperationalError):
        hint = "when that is mended, `mur apply` finishes it, and `mur undo` takes it back"
        raise MurError("E-IO-003", f"only a part was applied: {str(cause) or 'interrupted'}", hint) from None
    history.save(**before._asdict())


def _reversed(changes: Sequence[Change]) -> list[Change]:
    return [Change(path, new, old) for path, old, new in changes]
