"""Works out how to take changes back from a workdir as it is now, without losing anything."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from murmur.workspace.snapshots.disk import born_at, parent_of
from murmur.workspace.snapshots.snapshot import Change, FileEntry, Snapshot, alike, kept
from murmur.workspace.snapshots.store import Store


@dataclass(frozen=True)
class Reversal:
    steps: list[Change] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # since the changes were made; the steps overwrite them
    blocked: list[str] = field(default_factory=list)  # by something that no snapshot holds
    spared: dict[str, str] = field(default_factory=dict)  # with the reason


def plan_reversal(store: Store, root: Path, changes: Sequence[Change], first: Snapshot, now: Snapshot) -> Reversal:
    """`first` is from the session's start, and `changes` have each folder before what is in it."""
    listing = cache(partial(store.listing, now))
    inodes = cache(
        lambda: {e.inode for prefix in first.folders for e in store.listing(first, prefix).values() if kept(e)}
    )

    def current(path: str) -> FileEntry | None:
        name = path.rpartition("/")[2]
        return listing(path.removesuffix(name)).get(name)

    def was_left_out(path: str, entry: FileEntry) -> bool:
        """Whether it is older than the session, though not in its snapshot: an ignored file under a new name."""
        with parent_of(root, path) as (fd, name):
            return born_at(fd, name) < first.taken_at and entry.inode not in inodes()

    plan, steps, moved = Reversal(), dict[str, Change](), "/"
    for path, old, new in changes:
        there, wanted = current(path), kept(old)
        if alike(old, new) or alike(there, wanted) or path.startswith(moved):
            continue
        if there and not kept(there):
            plan.blocked.append(path)
        elif there and not wanted and old:
            plan.spared[path] = "the snapshot does not hold what was there before"
            moved = f"{path}/"
        elif there and was_left_out(path, there):
            if wanted:
                plan.blocked.append(path)
            plan.spared[path] = "it was here before the session, ignored and under another name"
            moved = f"{path}/"
        else:
            steps[path] = Change(path, there, wanted)
            if not alike(there, new):
                plan.edited.append(path)

    for path, there, wanted in reversed([*steps.values()]):
        clears_folder = there and there.is_folder and not (wanted and wanted.is_folder)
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
