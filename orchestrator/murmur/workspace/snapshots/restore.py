"""Writes stored entries into a folder."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from murmur.errors import io_error
from murmur.workspace.snapshots.comparison import compare
from murmur.workspace.snapshots.disk import WRITE, parent_of, set_mode
from murmur.workspace.snapshots.snapshot import ROOT_ENTRY, Change, FileEntry, Snapshot, kept
from murmur.workspace.snapshots.store import Store


def apply(store: Store, root: Path, changes: Sequence[Change]) -> None:
    """Turns each change's `old` into its `new` on disk, replacing each file atomically.

    `changes` must have each folder before its contents.
    """
    for change in reversed(changes):
        if change.old and (not change.new or change.old.is_folder != change.new.is_folder):
            with _writable_parent(root, change.path) as (fd, name):
                (os.rmdir if change.old.is_folder else os.unlink)(name, dir_fd=fd)
    made = [(path, new) for path, old, new in changes if new and not (old and old.is_folder and new.is_folder)]
    for path, entry in made:
        with _writable_parent(root, path) as (fd, name):
            if entry.is_folder:
                _make_folder(fd, name, entry)
            else:
                _replace(store, fd, name, entry)
    for path, _, new in reversed(changes):
        if new and path == ROOT_ENTRY:
            set_mode(None, root, new.mode)
        elif new and new.is_folder:
            with _writable_parent(root, path) as (fd, name):
                set_mode(fd, name, new.mode)


def unpack(store: Store, snapshot: Snapshot, root: Path) -> list[str]:
    """Writes a snapshot into a folder that holds none of it. Returns the paths that it lists but does not store."""
    changes = compare(store, Snapshot(0, {}, {}, []), snapshot)
    apply(store, root, [change for change in changes if kept(change.new) and change.path != ROOT_ENTRY])
    return [change.path for change in changes if not kept(change.new)]


@contextmanager
def _writable_parent(root: Path, path: str) -> Iterator[tuple[int, str]]:
    try:
        with parent_of(root, path, WRITE) as place:
            yield place
    except OSError as error:
        raise io_error(error, f"restore {root / path}") from None


def _make_folder(parent: int, name: str, entry: FileEntry) -> None:
    with suppress(FileExistsError):  # a placeholder
        os.mkdir(name, 0o700, dir_fd=parent)
    _restore_owner(parent, name, entry)


def _replace(store: Store, parent: int, name: str, entry: FileEntry) -> None:
    temp = _free_temp_name(parent, name)
    try:
        if stat.S_ISLNK(entry.mode):
            os.symlink(b"".join(store.content(entry)), temp, dir_fd=parent)
        elif stat.S_ISFIFO(entry.mode):
            os.mkfifo(temp, 0o600, dir_fd=parent)
        else:
            with open(os.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                file.writelines(store.content(entry))
        _restore_owner(parent, temp, entry)
        if not stat.S_ISLNK(entry.mode):
            set_mode(parent, temp, entry.mode)
        with suppress(FileNotFoundError, NotADirectoryError):
            os.rmdir(name, dir_fd=parent)  # a placeholder
        os.rename(temp, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temp, dir_fd=parent)


def _free_temp_name(parent: int, name: str) -> str:
    """Returns a free temporary name for this file.

    It is the same each time, so that the leftover of a killed undo is removed.
    """
    temp = f".mur-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    try:
        with suppress(FileNotFoundError):
            os.unlink(temp, dir_fd=parent)
    except OSError:  # a capsule has put a folder there
        return f".mur-{os.urandom(8).hex()}"
    return temp


def _restore_owner(parent: int, name: str, entry: FileEntry) -> None:
    with suppress(OSError):  # only root can give a file away
        os.chown(name, *entry.owner, dir_fd=parent, follow_symlinks=False)
