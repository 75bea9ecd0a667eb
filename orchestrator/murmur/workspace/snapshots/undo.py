"""Takes a session's changes back. What an undo does is stored before it is done, so it can be taken back in turn."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from murmur.errors import MurError
from murmur.file_names import display_path
from murmur.workspace.no_follow import birth_time_ns, parent_of
from murmur.workspace.snapshots.comparison import in_order
from murmur.workspace.snapshots.history import History
from murmur.workspace.snapshots.restore import apply
from murmur.workspace.snapshots.snapshot import Change, FileEntry, Snapshot, kept, same_content
from murmur.workspace.snapshots.store import Store

MAX_NAMED = 50

_FORCE_HINT = "to go ahead, add --force; what it overwrites is stored, and comes back when you reverse it"


@dataclass(frozen=True)
class Reversal:
    """The plan of an undo or a redo: the steps to apply, and the paths that conflict or are left in place."""

    steps: list[Change] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # since the changes were made; the steps overwrite them
    blocked: list[str] = field(default_factory=list)  # by something that no snapshot holds
    spared: dict[str, str] = field(default_factory=dict)  # left in place, each with the reason

    def excuse(self, paths: Container[str]) -> None:
        """Counts these paths as not edited."""
        self.edited[:] = [path for path in self.edited if path not in paths]


def plan_reversal(
    store: Store, root: Path, changes: Sequence[Change], now: Snapshot, first: Snapshot | None = None
) -> Reversal:
    """Works out how to take `changes` back from the workdir as it is `now`, without losing anything.

    `changes` must have each folder before its contents. `first` is the first snapshot, if the session worked in place.
    """
    listing = cache(partial(store.listing, now))
    inodes = cache(lambda: _kept_inodes(store, first) if first else set())

    def current(path: str) -> FileEntry | None:
        name = path.rpartition("/")[2]
        return listing(path.removesuffix(name)).get(name)

    def was_left_out(path: str, entry: FileEntry) -> bool:
        """Whether a file is older than the session, though not in its snapshot: an ignored file under a new name."""
        if not first:
            return False
        with parent_of(root, path) as (fd, name):
            return birth_time_ns(fd, name) < first.taken_at and entry.inode not in inodes()

    plan, steps, moved = Reversal(), dict[str, Change](), "/"
    for path, old, new in changes:
        present, wanted = current(path), kept(old)
        if same_content(old, new) or same_content(present, wanted) or path.startswith(moved):
            continue
        if present and not kept(present):
            plan.blocked.append(path)
        elif present and not wanted and old:
            plan.spared[path] = "the snapshot does not hold what was there before"
            moved = f"{path}/"
        elif present and was_left_out(path, present):
            if wanted:
                plan.blocked.append(path)
            plan.spared[path] = "it was here before the session, ignored and under another name"
            moved = f"{path}/"
        else:
            steps[path] = Change(path, present, wanted)
            if not same_content(present, new):
                plan.edited.append(path)

    for path, present, wanted in reversed([*steps.values()]):
        clears_folder = present and present.is_folder and not (wanted and wanted.is_folder)
        if clears_folder and (staying := [name for name in listing(f"{path}/") if f"{path}/{name}" not in steps]):
            del steps[path]
            if wanted:
                plan.blocked.append(path)
            elif not any(kept(current(f"{path}/{name}")) and f"{path}/{name}" in plan.spared for name in staying):
                plan.spared[path] = "it holds files that are ignored, or that came later"
    for path, _, wanted in steps.values():
        above = path.rpartition("/")[0]
        parent = steps[above].new if above in steps else kept(current(above))
        if wanted and above and not (parent and parent.is_folder):
            plan.blocked.append(above)
    plan.steps.extend(steps.values())
    return plan


class NotAppliedError(MurError):
    """There is nothing to undo, because the session's work is still only in its copy."""


def undo(history: History, *, redo: bool = False, force: bool = False) -> Reversal:
    """Undoes or redoes a session's changes, and returns the plan that it applied.

    Either all of it is possible, or nothing is changed and MurError is raised. One that was cut short can be run again.
    """
    store, record = history.store, history.record
    if running := history.running():
        raise MurError("E-SNP-002", f"{running[0]} is running in {history.workdir}", "wait for it, or stop it")
    done = [*record.reversals]
    if history.awaits_apply:
        problem = f"{history.session_id} worked in a copy, and none of its changes have been applied"
        raise NotAppliedError("E-SNP-002", problem, "`mur apply` brings them in")
    if redo and len(done) <= bool(record.copy):
        raise MurError("E-SNP-002", f"{history.session_id} has not been undone, so there is nothing to redo")
    begun = store.changes(done.pop()) if done and history.is_undone != redo else []
    now = history.now()
    changes = store.changes(done[-1]) if done else history.changes(now)
    plan = plan_reversal(store, history.workdir, changes, now, None if record.copy else history.before)
    refuse_blocked(plan)
    if history.is_partly_applied:
        plan.excuse(unfinished(plan.steps))
    if plan.steps and not force:
        _refuse_if_ambiguous(history, plan, is_first=not done)
    if plan.steps:
        steps = in_order([*{step.path: step for step in (*begun, *plan.steps)}.values()])
        history.save(reversals=(*done, store.put_value(steps)))
        apply(store, history.workdir, plan.steps)
    return plan


def unfinished(steps: Sequence[Change]) -> set[str]:
    """The paths that a killed apply may have left half way: removed and not replaced, or a folder without its mode."""
    return {step.path for step in steps if not step.old or step.old.is_folder}


def refuse_blocked(plan: Reversal) -> None:
    if plan.blocked:
        message = "nothing was changed, since these are in the way, or are no longer folders"
        hint = "no snapshot holds them: move them aside, and try again"
        raise MurError("E-SNP-002", f"{message}:{_format_paths(plan.blocked)}", hint)


def refuse_edited(plan: Reversal, when: str) -> None:
    if plan.edited:
        message = f"nothing was changed, since these were edited {when}:{_format_paths(plan.edited)}"
        raise MurError("E-SNP-002", message, _FORCE_HINT)


def _kept_inodes(store: Store, snapshot: Snapshot) -> set[int]:
    listings = (store.listing(snapshot, prefix) for prefix in snapshot.folders)
    return {entry.inode for listing in listings for entry in listing.values() if kept(entry)}


def _refuse_if_ambiguous(history: History, plan: Reversal, *, is_first: bool) -> None:
    """Raises MurError if the plan could take back changes that are not the session's."""
    refuse_edited(plan, "later")
    if is_first and not history.record.after:
        problem = "has no snapshot of its end, so its changes cannot be told from later ones"
    elif is_first and (others := history.overlapping()):
        problem = f"ran at the same time as {', '.join(others)}, so their changes cannot be told apart"
    else:
        return
    paths = _format_paths([step.path for step in plan.steps])
    raise MurError("E-SNP-002", f"{history.session_id} {problem}. These would be put back:{paths}", _FORCE_HINT)


def _format_paths(paths: Sequence[str]) -> str:
    named = sorted(set(paths))
    more = [f"and {len(named) - MAX_NAMED:,} more"] if len(named) > MAX_NAMED else []
    return "".join(f"\n  {line}" for line in (*map(display_path, named[:MAX_NAMED]), *more))
