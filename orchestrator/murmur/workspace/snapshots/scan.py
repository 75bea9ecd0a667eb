"""Takes a snapshot. It looks at the status of every file, and reads only those that the last snapshot does not hold."""

import os
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import nullcontext, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from murmur.locations import PROJECT_FOLDER
from murmur.placeholders import is_placeholder
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.git.index import GitIndex
from murmur.workspace.no_follow import file_at, folder_at, parent_of
from murmur.workspace.snapshots.ignores import IGNORE_FILE, inherited_rules, matches, repository_rules, rule_file
from murmur.workspace.snapshots.snapshot import ROOT_ENTRY, FileEntry, Folder, Listing, Rules, Snapshot, kept
from murmur.workspace.snapshots.store import Store
from murmur.workspace.snapshots.triggers import ALWAYS_KEPT
from murmur.workspace.snapshots.unchanged import entries_key, key_of, unchanged_folders

MAX_FILE_BYTES = 1 << 30
MAX_RULE_BYTES = 1 << 20
MAX_DEPTH = 128  # each level holds a descriptor
CHUNK_BYTES = 4 << 20
SETTLED_NS = 2 * 10**9  # the coarsest clock of a file system: a newer file can change again and keep its times

_RECORDS = frozenset({DOT_GIT, f"{DOT_GIT}/", f"{PROJECT_FOLDER}/"})
_UNSEEN = Folder("", "", "", [], [])

Statuses = dict[str, os.stat_result]  # by name; a folder's ends in a slash


class _Location(NamedTuple):
    """A folder that a walk has reached, with the ignore rules and the repository that apply in it."""

    prefix: str
    rules: Rules
    repository: GitIndex | None = None


class Scan:
    """One walk of a workdir, which takes a snapshot by the ignore rules that it finds.

    `previous` only saves work. Afterwards, `skipped` gives the reason for each path that could not be stored.
    """

    def __init__(self, store: Store, workdir: Path, excluded: Collection[str], previous: Snapshot | None) -> None:
        self.skipped: dict[str, str] = {}
        self._store = store
        self._workdir = workdir
        self._previous = previous or Snapshot(0, {}, {}, [])
        self._unchanged: set[str] = set()
        self._subfolders: dict[str, list[str]] = {}  # the folders in each of the previous snapshot's
        for prefix in filter(None, self._previous.folders):
            name = prefix[:-1].rpartition("/")[2] + "/"
            self._subfolders.setdefault(prefix.removesuffix(name), []).append(name)
        self._snapshot = Snapshot(time.time_ns(), {}, {}, sorted(excluded))
        self._excluded: dict[str, set[str]] = {}
        for path in excluded:
            name = path.rpartition("/")[2]
            self._excluded.setdefault(path.removesuffix(name), set()).add(name)

    def take(self) -> Snapshot:
        root_status = self._workdir.lstat()
        with folder_at(None, self._workdir) as fd:
            self._unchanged = self._find_unchanged()
            self._walk(fd, self._top(), {ROOT_ENTRY: root_status})
        return self._snapshot

    def _find_unchanged(self) -> set[str]:
        """The folders that need no walk, if the rules above them are as they were.

        One that brings or brought rules is always walked: they may come from other files, or be new to the previous
        snapshot, which followed those of its session's start. So is one with a name that is now excluded.
        """
        keys = {prefix: folder.entries_key for prefix, folder in self._previous.folders.items()}
        unchanged = unchanged_folders(str(self._workdir), keys, unless={IGNORE_FILE, DOT_GIT, PROJECT_FOLDER})
        return unchanged - self._previous.rules.keys() - self._excluded.keys()

    def _top(self) -> _Location:
        repository = GitIndex.around(self._workdir)
        return _Location("", inherited_rules(self._workdir, repository), repository)

    def _with_own_rules(self, fd: int, location: _Location, statuses: Statuses) -> _Location:
        """Returns `location` with the rules added that this folder's own `.git` and `.gitignore` bring."""
        path = self._absolute(location)
        if DOT_GIT in statuses or f"{DOT_GIT}/" in statuses or (not location.prefix and _has_git(self._workdir)):
            repository = GitIndex(Path(path))
            location = _Location(location.prefix, repository_rules(repository), repository)
        if IGNORE_FILE in statuses:
            with suppress(OSError), file_at(fd, IGNORE_FILE) as file:
                location = location._replace(rules=location.rules + rule_file(path, file.read(MAX_RULE_BYTES)))
        return location

    def _ignored(self, location: _Location, statuses: Statuses, matched: list[str]) -> set[str]:
        path, repository = self._absolute(location), location.repository
        untracked = {name for name in matched if not (repository and repository.tracks(path + name))}
        return untracked | (_RECORDS & statuses.keys())

    def _below(self, location: _Location, name: str) -> _Location:
        return _Location(location.prefix + name, location.rules, location.repository)

    def _ignores_the_same(self, location: _Location, seen: Folder) -> bool:
        """Whether an unchanged folder still ignores the same names. What git tracks may have changed."""
        return not (seen.matched or seen.ignored) or self._ignored(location, {}, seen.matched) == set(seen.ignored)

    def _walk(self, fd: int, outer: _Location, root_status: Statuses) -> None:
        statuses = self._list(fd, outer.prefix) | root_status
        location = self._with_own_rules(fd, outer, statuses)
        if location.rules != _rules_at(self._snapshot, location.prefix):
            self._snapshot.rules[location.prefix] = location.rules
        seen = self._previous.folders.get(location.prefix, _UNSEEN)
        names_key = key_of(_rules_key(location.rules), "\0".join(statuses))
        matched = seen.matched if names_key == seen.names_key else self._matched(location, statuses)
        ignored = self._ignored(location, statuses, matched)
        folders = [name for name in statuses if name[-1] == "/" and name not in ignored]
        ignored.update([name for name in folders if not self._descend(fd, self._below(location, name))])

        key = entries_key([name.rstrip("/") for name in statuses], statuses.values())
        if (key, names_key, sorted(ignored)) == (seen.entries_key, seen.names_key, seen.ignored):
            self._snapshot.folders[location.prefix] = seen
            return
        skipped = len(self.skipped)
        listing = self._store.put_value(self._read(fd, location.prefix, statuses, ignored))
        if len(self.skipped) > skipped or not all(
            _is_status_reliable(each, self._snapshot) for each in statuses.values()
        ):
            key = ""  # the next snapshot must look again
        self._snapshot.folders[location.prefix] = Folder(listing, key, names_key, matched, sorted(ignored))

    def _descend(self, fd: int | None, location: _Location) -> bool:
        """Adds a subfolder to the snapshot, and returns False if it could not be read.

        `fd` is its parent's descriptor, or None if the parent was reused unopened.
        """
        if self._reuse(location):
            return True
        path = location.prefix[:-1]
        try:
            if location.prefix.count("/") > MAX_DEPTH:
                raise OSError(f"over {MAX_DEPTH} folders deep")
            above = parent_of(self._workdir, path) if fd is None else nullcontext((fd, path.rpartition("/")[2]))
            with above as (parent, name), folder_at(parent, name) as folder:
                self._walk(folder, location, {})
        except OSError as error:
            self._skip(location.prefix, error)
            return False
        return True

    def _reuse(self, location: _Location) -> bool:
        """Reuses a folder from the previous snapshot, and goes on below it. Returns False if it has to be walked."""
        if location.prefix not in self._unchanged or location.rules != _rules_at(self._previous, location.prefix):
            return False
        seen = self._previous.folders[location.prefix]
        if not self._ignores_the_same(location, seen):
            return False
        for name in self._subfolders.get(location.prefix, ()):
            was_read = self._descend(None, self._below(location, name))
            if not was_read:  # it must then be listed as left out
                return False
        self._snapshot.folders[location.prefix] = seen
        return True

    def _list(self, fd: int, prefix: str) -> Statuses:
        statuses, excluded = {}, self._excluded.get(prefix, ())
        for name in sorted(os.listdir(fd)):
            if name in excluded:
                continue
            try:
                status = os.lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            if not stat.S_ISDIR(status.st_mode):
                statuses[name] = status
            elif not (is_placeholder(status) and _is_empty(fd, name)):
                statuses[f"{name}/"] = status
        return statuses

    def _matched(self, location: _Location, statuses: Statuses) -> list[str]:
        path = self._absolute(location)
        names = (name for name in statuses if name != ROOT_ENTRY and location.prefix + name not in ALWAYS_KEPT)
        return [name for name in names if matches(location.rules, path + name)]

    def _read(self, fd: int, prefix: str, statuses: Statuses, ignored: set[str]) -> Listing:
        listing, known = {}, self._store.listing(self._previous, prefix)
        for marked, status in statuses.items():
            name = marked.rstrip("/")
            entry = FileEntry.of(status)
            if marked in ignored:
                listing[name] = entry
            elif (
                (old := kept(known.get(name)))
                and old[:-1] == entry[:-1]
                and _is_status_reliable(status, self._previous)
            ):
                listing[name] = old
            else:
                try:
                    listing[name] = store_entry(self._store, fd, name, status)
                except OSError as error:
                    listing[name] = entry
                    self._skip(prefix + name, error)
        return listing

    def _skip(self, path: str, error: OSError) -> None:
        self.skipped[path] = why_unreadable(error)

    def _absolute(self, location: _Location) -> str:
        return f"{self._workdir}/{location.prefix}"


class WholeScan(Scan):
    """A scan that follows no ignore rules."""

    def _matched(self, location: _Location, statuses: Statuses) -> list[str]:
        return []


class Rescan(Scan):
    """A later scan in a session, by the rules of its first: nothing that the capsule writes changes what is ignored.

    The `needed` paths are stored even if they are ignored.
    """

    def __init__(self, store: Store, workdir: Path, first: Snapshot, needed: Iterable[str] = ()) -> None:
        super().__init__(store, workdir, first.excluded, first)
        self._needed: dict[str, set[str]] = {}  # names, by their folder's prefix
        for path in needed:
            prefix = ""
            for name in path.split("/"):
                self._needed.setdefault(prefix, set()).update((name, f"{name}/"))
                prefix += f"{name}/"
        self._first = first
        self._first_listing = cache(partial(store.listing, first))

    def _top(self) -> _Location:
        return _Location("", ())

    def _with_own_rules(self, fd: int, location: _Location, statuses: Statuses) -> _Location:
        rules = self._first.rules.get(location.prefix)
        return location if rules is None else _Location(location.prefix, rules)

    def _ignored(self, location: _Location, statuses: Statuses, matched: list[str]) -> set[str]:
        ignored = statuses.keys() & self._first.folders.get(location.prefix, _UNSEEN).ignored
        if others := set(matched) - ignored:
            listing = self._first_listing(location.prefix)
            ignored |= {name for name in others if not kept(listing.get(name.rstrip("/")))}
        return ignored.difference(self._needed.get(location.prefix, ()))

    def _ignores_the_same(self, location: _Location, seen: Folder) -> bool:
        return location.prefix not in self._needed

    def _below(self, location: _Location, name: str) -> _Location:
        """A subfolder's location.

        No rules apply in a new repository, or in a folder that replaced a file, which an undo must be able to clear.
        """
        is_new = location.prefix + name not in self._first.folders
        whole = is_new and (name in _RECORDS or kept(self._first_listing(location.prefix).get(name[:-1])))
        return _Location(location.prefix + name, () if whole else location.rules)


def store_entry(store: Store, folder: int, name: str, status: os.stat_result) -> FileEntry:
    """Stores the content of one name in an open folder. That of a socket or a device is left out. Raises OSError."""
    content: tuple[str, ...] | None = None
    match stat.S_IFMT(status.st_mode):
        case stat.S_IFDIR | stat.S_IFIFO:
            content = ()
        case stat.S_IFLNK:
            content = (store.put(os.fsencode(os.readlink(name, dir_fd=folder))),)
        case stat.S_IFREG if status.st_size > MAX_FILE_BYTES:
            raise OSError(f"over {MAX_FILE_BYTES >> 30} GiB")
        case stat.S_IFREG:
            with file_at(folder, name) as file:
                starts = range(0, status.st_size, CHUNK_BYTES)
                content = tuple(store.put(file.read(min(CHUNK_BYTES, status.st_size - at))) for at in starts)
    return FileEntry.of(status)._replace(content=content)


def why_unreadable(error: OSError) -> str:
    return error.strerror.lower() if error.strerror else str(error)


def is_ignored(workdir: Path, first: Snapshot, path: str) -> bool:
    """Whether a session's first snapshot left out this path, or would have. A folder's ends in a slash."""
    prefix = path[: path.rfind("/", 0, -1) + 1]
    name, seen = path.removeprefix(prefix), first.folders.get(prefix, _UNSEEN)
    if name in seen.ignored or name in seen.matched:
        return name in seen.ignored
    return path not in ALWAYS_KEPT and matches(_rules_at(first, prefix) or (), f"{workdir}/{path}")


def _rules_at(snapshot: Snapshot, prefix: str) -> Rules | None:
    while prefix and prefix not in snapshot.rules:
        prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
    return snapshot.rules.get(prefix)


def _is_status_reliable(status: os.stat_result, snapshot: Snapshot) -> bool:
    """Whether a file is old enough that any change since this snapshot would show in its status."""
    return stat.S_ISDIR(status.st_mode) or status.st_ctime_ns < snapshot.taken_at - SETTLED_NS


@lru_cache(maxsize=256)
def _rules_key(rules: Rules) -> str:
    return key_of(*map(tuple, rules), *sorted(ALWAYS_KEPT))  # another release's snapshot may have kept other names


def _has_git(folder: Path) -> bool:
    return os.path.isfile(folder / DOT_GIT) or os.path.isfile(folder / DOT_GIT / "HEAD")


def _is_empty(parent: int, name: str) -> bool:
    with suppress(OSError), folder_at(parent, name) as fd:
        return not os.listdir(fd)
    return False
