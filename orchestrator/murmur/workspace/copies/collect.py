"""Finds what a session has done in its copy, and stores the part that may reach the user's folder.

All that is in a copy is untrusted. This is the one place that decides what comes back from it.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from murmur.errors import MurError
from murmur.file_names import folded, lineage
from murmur.links import link_target, stays_inside, steps
from murmur.workspace.copies.caches import is_cache
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.git.nested_repos import is_git_folder
from murmur.workspace.no_follow import folder_at, parent_of
from murmur.workspace.snapshots.comparison import in_order
from murmur.workspace.snapshots.history import History
from murmur.workspace.snapshots.scan import MAX_DEPTH, is_ignored, store_entry, why_unreadable
from murmur.workspace.snapshots.snapshot import Change, FileEntry, kept, same_content

IGNORED = "git ignores it"  # also stands for a cache. Records hold these words, and no output shows them.
ENTRY_BYTES = 4096  # what a file, a folder or a link counts as, so that empty ones cannot fill the disk

_PROTECTED = "it is protected"
_LEADS_OUT = "it is a link that leads out of the folder"
_LEADS_TO_PROTECTED = "it is a link to a protected path"
_REPOSITORY = "it is part of a git repository, whose config and hooks can run any program"
_SPECIAL = "it is a pipe, a socket or a device"
_COLLIDES = "its name differs from another only by case"
_GIT_NAMES = (DOT_GIT, "git~1")  # the second is its short name on Windows's disks
_DRAFT_PREFIX = ".murmur-draft-"  # as `murmur_sandbox.programs.tree` names an entry until it is whole

NO_WORK = frozenset({_PROTECTED, _LEADS_OUT, _LEADS_TO_PROTECTED, _SPECIAL})  # no copy is kept for their sake


def collect_work(history: History, *, with_ignored: bool = False) -> None:
    """Brings the history of a session that worked in a copy up to date with that copy, if it is still there.

    `with_ignored` takes in what git ignores too, from now on. Raises MurError if the changes are over the size limit.
    """
    copy, record = PrivateCopy.of(history.workdir, history.session_id), history.record.copy
    if not record or not copy.is_complete:
        return
    with_ignored = with_ignored or record.with_ignored
    collector = _Collector(history, copy, with_ignored)
    work, left_out = history.store.put_value(collector.changes()), history.store.put_value(collector.left_out)
    history.save(copy=record._replace(work=work, left_out=left_out, with_ignored=with_ignored))


class _Collector:
    """One comparison of a copy with how it began. Afterwards, `left_out` says why each other change stays."""

    def __init__(self, history: History, copy: PrivateCopy, with_ignored: bool) -> None:
        self.left_out: dict[str, str] = {}
        self._history, self._copy, self._start = history, copy, copy.start()
        self._with_ignored = with_ignored
        self._protected = set(map(folded, self._start.protected))
        self._earlier = {change.path: change for change in history.changes()}
        self._first_listing = cache(partial(history.store.listing, history.before))
        self._found = dict(self._statuses())
        self._spellings = Counter(map(folded, self._found))

    def changes(self) -> list[Change]:
        entries, found = self._start.entries, self._found
        changed = [path for path, status in found.items() if not (path in entries and entries[path].matches(status))]
        allowed = []
        for path in sorted([*changed, *(entries.keys() - found.keys())]):
            if not self._is_left_out(path) and not self._leave_out(path):
                allowed.append(path)
        self._check_size(allowed)
        changes = [change for path in allowed if (change := self._change(path))]
        while refused := dict(self._refused_links(changes)):  # without one, the others may lead elsewhere
            self.left_out |= refused
            changes = [change for change in changes if not self._is_left_out(change.path)]
        in_use = {above for change in changes for above in lineage(change.path)[:-1]}
        idle = set(self._start.placeholders) - in_use
        return in_order([change for change in changes if not (change.path in idle and change.is_folder)])

    def _statuses(self) -> Iterator[tuple[str, os.stat_result]]:
        for part in self._start.parts:
            with parent_of(self._copy.folder, f"{self._copy.files.name}/{part}".rstrip("/")) as (parent, name):
                yield from self._walk(parent, name, part)

    def _walk(self, parent: int, name: str, path: str) -> Iterator[tuple[str, os.stat_result]]:
        try:
            if name.startswith(_DRAFT_PREFIX) and path not in self._start.entries:
                return  # a file that is arriving from the sandbox, or was when `mur` was killed
            status = os.lstat(name, dir_fd=parent)
            if path:
                yield path, status
            if stat.S_ISDIR(status.st_mode):
                if path.count("/") >= MAX_DEPTH:
                    raise OSError(f"over {MAX_DEPTH} folders deep")
                with folder_at(parent, name) as folder:
                    for inner in os.listdir(folder):
                        yield from self._walk(folder, inner, f"{path}/{inner}" if path else inner)
        except FileNotFoundError:  # the session is still running
            pass
        except OSError as error:
            if not path:
                raise
            self.left_out[path] = why_unreadable(error)  # or its contents would count as removed

    def _is_left_out(self, path: str) -> bool:
        return any(step in self.left_out for step in lineage(path))

    def _leave_out(self, path: str) -> bool:
        """Notes the outermost folder, or the path itself, for whose sake a change cannot come back."""
        for step in lineage(path):
            if reason := self._refusal(step, is_last=step == path):
                if path not in self._start.placeholders:
                    self.left_out[step] = reason
                return True
        return False

    def _refusal(self, path: str, *, is_last: bool) -> str | None:
        name, status, entry = path.rpartition("/")[2], self._found.get(path), self._start.entries.get(path)
        if folded(path) in self._protected:
            return _PROTECTED
        if folded(name) in _GIT_NAMES:
            return _REPOSITORY
        if not self._with_ignored and self._is_ignored(path):
            return IGNORED
        if not is_last or not status:
            return None
        if not entry and self._spellings[folded(path)] > 1:
            return _COLLIDES
        if folded(name) == "head" and is_git_folder((self._copy.files / path).parent):
            return _REPOSITORY
        return None if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK) else _SPECIAL

    def _is_ignored(self, path: str) -> bool:
        """Whether git ignores a path, or it is a cache that the session has not removed."""
        status, entry = self._found.get(path), self._start.entries.get(path)
        is_folder = stat.S_ISDIR(status.st_mode if status else entry.mode if entry else stat.S_IFDIR)
        if status and is_folder and is_cache(self._history.before, path):
            return True
        return is_ignored(self._history.workdir, self._history.before, path + "/" * is_folder)

    def _check_size(self, paths: list[str]) -> None:
        size = sum(max(self._found[path].st_size, ENTRY_BYTES) for path in paths if path in self._found)
        if size > self._start.max_bytes:
            message = f"the session's changes hold {size:,} bytes, over their limit of {self._start.max_bytes:,}"
            hint = f"remove what you do not need from {self._copy.files}, and try again"
            raise MurError("E-RUN-013", f"{message} (capabilities.resources.workdir_max_bytes)", hint)

    def _change(self, path: str) -> Change | None:
        if self._is_left_out(path):  # a folder above it has just turned out to be unreadable
            return None
        old = self._old_entry(path)
        try:
            new = self._new_entry(path, old) if path in self._found else None
        except FileNotFoundError:
            return None
        except OSError as error:
            self.left_out[path] = why_unreadable(error)
            return None
        return None if same_content(old, new) else Change(path, old, new)

    def _old_entry(self, path: str) -> FileEntry | None:
        """What the user had. Its content is unknown if no snapshot holds it, and the user has changed it since."""
        if not (entry := self._start.entries.get(path)):
            return None
        name, earlier = path.rpartition("/")[2], self._earlier.get(path)
        if known := kept(self._first_listing(path.removesuffix(name)).get(name)) or kept(earlier and earlier.old):
            return known
        with suppress(OSError), parent_of(self._history.workdir, path) as (parent, _):
            status = os.lstat(name, dir_fd=parent)
            is_as_it_was = stat.S_ISDIR(status.st_mode) or [status.st_size, status.st_mtime_ns] == entry.original
            if is_as_it_was and stat.S_IFMT(status.st_mode) == stat.S_IFMT(entry.mode):
                return store_entry(self._history.store, parent, name, status)
        return FileEntry(entry.mode, 0, (), (os.getuid(), os.getgid()), None)

    def _new_entry(self, path: str, old: FileEntry | None) -> FileEntry:
        """Stores what the copy has. Raises OSError, with the reason, if that cannot come back."""
        status, earlier = self._found[path], self._earlier.get(path)
        new = earlier and earlier.new
        if not new or (new.inode, new.version) != (status.st_ino, FileEntry.of(status).version):
            with parent_of(self._copy.files, path) as (parent, name):
                new = store_entry(self._history.store, parent, name, status)
        mode = stat.S_IFMT(status.st_mode) | self._permissions(status)
        if old and old.is_folder and new.is_folder:
            mode |= old.mode & (stat.S_ISGID | stat.S_ISVTX)
        return new._replace(mode=mode, owner=old.owner if old else (os.getuid(), -1))

    def _permissions(self, status: os.stat_result) -> int:
        """Those that a path will have in the user's folder, and never setuid."""
        if self._start.file_mode is None or stat.S_ISLNK(status.st_mode):
            return status.st_mode & 0o777
        return self._history.workdir.stat().st_mode & 0o777 if stat.S_ISDIR(status.st_mode) else self._start.file_mode

    def _refused_links(self, changes: list[Change]) -> Iterator[tuple[str, str]]:
        """The new links that cannot come back, and why. Each is followed in the folder as the changes leave it."""
        folder, content = self._history.workdir, self._history.store.content
        links = {path: b"".join(content(new)) for path, _, new in changes if new and stat.S_ISLNK(new.mode)}
        targets = {folded(change.path): "" for change in changes}
        targets |= {folded(path): os.fsdecode(target) for path, target in links.items()}

        def name_of(step: Path) -> str | None:
            return folded(str(step.relative_to(folder))) if step.is_relative_to(folder) else None

        def target_of(step: Path) -> str | None:
            return targets.get(name_of(step) or "", link_target(step))

        for path, target in links.items():
            way: list[str | None] = []
            with suppress(OSError):  # a loop leads nowhere
                way.extend(map(name_of, steps(folder / path, target_of)))
            if not stays_inside(target, path.count("/")) or way[-1] is None:
                yield path, _LEADS_OUT
            elif any(name in self._protected or name.rpartition("/")[2] in _GIT_NAMES for name in filter(None, way)):
                yield path, _LEADS_TO_PROTECTED
