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
from murmur.workspace.snapshots.snapshot import ITSELF, Change, FileEntry, Snapshot, kept
from murmur.workspace.snapshots.store import Store


def apply(store: Store, root: Path, changes: Sequence[Change]) -> None:
    """Turns each `old` into its `new`. A folder must come before what is in it. A file is replaced in one step."""
    for change in reversed(changes):
        if change.old and (not change.new or change.old.is_folder != change.new.is_folder):
            with _at(root, change.path) as (fd, name):
                (os.rmdir if change.old.is_folder else os.unlink)(name, dir_fd=fd)
    made = [(path, new) for path, old, new in changes if new and not (old and old.is_folder and new.is_folder)]
    for path, entry in made:
        with _at(root, path) as (fd, name):
            if entry.is_folder:
                _make_folder(fd, name, entry)
            else:
                _replace(store, fd, name, entry)
    for path, _, new in reversed(changes):
        if new and path == ITSELF:
            set_mode(None, root, new.mode)
        elif new and new.is_folder:
            with _at(root, path) as (fd, name):
                set_mode(fd, name, new.mode)


def unpack(store: Store, snapshot: Snapshot, root: Path) -> list[str]:
    """Into a folder that holds none of it. Returns the paths that the snapshot lists but does not hold."""
    changes = compare(store, Snapshot(0, {}, {}, []), snapshot)
    apply(store, root, [change for change in changes if kept(change.new) and change.path != ITSELF])
    return [change.path for change in changes if not kept(change.new)]


@contextmanager
def _at(root: Path, path: str) -> Iterator[tuple[int, str]]:
    try:
        with parent_of(root, path, WRITE) as place:
            yield place
    except OSError as error:
        raise io_error(error, f"restore {root / path}") from None


def _make_folder(parent: int, name: str, entry: FileEntry) -> None:
    with suppress(FileExistsError):  # a placeholder
        os.mkdir(name, 0o700, dir_fd=parent)
    _give_back(parent, name, entry)


def _replace(store: Store, parent: int, name: str, entry: FileEntry) -> None:
    draft = _clear_draft(parent, name)
    try:
        if stat.S_ISLNK(entry.mode):
            os.symlink(b"".join(store.content(entry)), draft, dir_fd=parent)
        elif stat.S_ISFIFO(entry.mode):
            os.mkfifo(draft, 0o600, dir_fd=parent)
        else:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                file.writelines(store.content(entry))
        _give_back(parent, draft, entry)
        if not stat.S_ISLNK(entry.mode):
            set_mode(parent, draft, entry.mode)
        with suppress(FileNotFoundError, NotADirectoryError):
            os.rmdir(name, dir_fd=parent)  # a placeholder
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=parent)


def _clear_draft(parent: int, name: str) -> str:
    """A free name for this file's draft. It is the same each time, so that what a killed undo has left goes."""
    draft = f".mur-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    try:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=parent)
    except OSError:  # a capsule has put a folder there
        return f".mur-{os.urandom(8).hex()}"
    return draft


def _give_back(parent: int, name: str, entry: FileEntry) -> None:
    with suppress(OSError):  # only root can give a file away
        os.chown(name, *entry.owner, dir_fd=parent, follow_symlinks=False)
