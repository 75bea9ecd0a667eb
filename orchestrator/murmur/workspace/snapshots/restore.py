"""Writes stored entries into a folder."""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from murmur.errors import io_error
from murmur.locations import PROJECT_FOLDER
from murmur.workspace.no_follow import WRITE, folder_at, parent_of, set_mode
from murmur.workspace.snapshots.comparison import compare
from murmur.workspace.snapshots.snapshot import ROOT_ENTRY, Change, FileEntry, Snapshot, kept
from murmur.workspace.snapshots.store import Store

STAGING_FOLDER = f"{PROJECT_FOLDER}/staging"


def apply(store: Store, root: Path, changes: Sequence[Change], staging: int | None = None) -> None:
    """Turns each change's `old` into its `new` on disk, replacing each file atomically.

    `changes` must have each folder before its contents. `staging` is what `staged` gave for them.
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
            elif staging is None or not _move_in(staging, path, fd, name):
                _replace(store, fd, name, entry)
    for path, _, new in reversed(changes):
        if new and path == ROOT_ENTRY:
            set_mode(None, root, new.mode)
        elif new and new.is_folder:
            with _writable_parent(root, path) as (fd, name):
                set_mode(fd, name, new.mode)


@contextmanager
def staged(store: Store, root: Path, changes: Sequence[Change]) -> Iterator[int]:
    """Writes the new files of these changes into a folder aside, so that a full disk is met before any is in place.

    Yields that folder's descriptor. The oldest file is written first, since a build goes by the order of their times.
    """
    files = sorted(
        ((path, new) for path, _, new in changes if new and not new.is_folder), key=lambda each: each[1].version[1:2]
    )
    folder = root / STAGING_FOLDER
    with ExitStack() as held:
        with _writable_parent(root, PROJECT_FOLDER) as (top, name), suppress(FileExistsError):
            os.mkdir(name, dir_fd=top)
        with _writable_parent(root, STAGING_FOLDER) as (records, name):
            held.callback(remove_staging, root)
            shutil.rmtree(name, ignore_errors=True, dir_fd=records)  # that of one that was killed
            os.mkdir(name, 0o700, dir_fd=records)
            staging = held.enter_context(folder_at(records, name))
            (folder / ".gitignore").write_text("*\n")
        for path, entry in files:
            try:
                _write(store, staging, _temp_name(path), entry)
            except OSError as error:
                raise io_error(error, f"write {root / path}") from None
        yield staging


def remove_staging(root: Path) -> None:
    folder = root / STAGING_FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # it is empty only if it was made for this
        folder.parent.rmdir()


def _move_in(staging: int, path: str, parent: int, name: str) -> bool:
    """Puts a staged file in its place. Returns False if that is on another file system."""
    try:
        _rename(staging, _temp_name(path), parent, name)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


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
        _write(store, parent, temp, entry)
        _rename(parent, temp, parent, name)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temp, dir_fd=parent)


def _write(store: Store, parent: int, name: str, entry: FileEntry) -> None:
    if stat.S_ISLNK(entry.mode):
        os.symlink(b"".join(store.content(entry)), name, dir_fd=parent)
    elif stat.S_ISFIFO(entry.mode):
        os.mkfifo(name, 0o600, dir_fd=parent)
    else:
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
            file.writelines(store.content(entry))
    _restore_owner(parent, name, entry)
    if not stat.S_ISLNK(entry.mode):
        set_mode(parent, name, entry.mode)


def _rename(source: int, temp: str, parent: int, name: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.rmdir(name, dir_fd=parent)  # a placeholder
    os.rename(temp, name, src_dir_fd=source, dst_dir_fd=parent)


def _temp_name(name: str) -> str:
    return f".mur-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"


def _free_temp_name(parent: int, name: str) -> str:
    """Returns a free temporary name for this file.

    It is the same each time, so that the leftover of a killed undo is removed.
    """
    temp = _temp_name(name)
    try:
        with suppress(FileNotFoundError):
            os.unlink(temp, dir_fd=parent)
    except OSError:  # a capsule has put a folder there
        return f".mur-{os.urandom(8).hex()}"
    return temp


def _restore_owner(parent: int, name: str, entry: FileEntry) -> None:
    with suppress(OSError):  # only root can give a file away
        os.chown(name, *entry.owner, dir_fd=parent, follow_symlinks=False)
