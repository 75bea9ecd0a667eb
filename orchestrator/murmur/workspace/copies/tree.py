"""Copies a folder tree, with reflinks where the disk has them. No link is followed."""

import ctypes
import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Container, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from murmur.workspace.no_follow import file_at, folder_at, parent_of
from murmur.workspace.snapshots.scan import MAX_DEPTH, why_unreadable

_FICLONE = 0x40049409


class Copied(NamedTuple):
    """One path that has been copied, with the status of the original and that of the copy."""

    path: str
    original: os.stat_result
    copy: os.stat_result


class TreeCopier:
    """Copies files, folders and links, with their modes and the times of files. Pipes, sockets and devices stay behind.

    Each path in `left_empty` becomes an empty file or folder, for a mount to cover. Afterwards, `unreadable` gives the
    reason for each path that could not be read.
    """

    def __init__(self, source: Path, target: Path, left_empty: Container[str] = ()) -> None:
        self.unreadable: dict[str, str] = {}
        self._source, self._target = source, target
        self._left_empty = left_empty
        self._can_clone = True

    def copy(self, part: str = "") -> Iterator[Copied]:
        """Copies the whole source, or one path in it, as this is iterated. Raises OSError if it cannot write."""
        (self._target / part).parent.mkdir(parents=True, exist_ok=True)
        if part:
            with parent_of(self._source, part) as (source, name), parent_of(self._target, part) as (target, _):
                yield from self._entry(source, target, name, part)
            return
        self._target.mkdir(exist_ok=True)
        with folder_at(None, self._source) as source, folder_at(None, self._target) as target:
            for name in os.listdir(source):
                yield from self._entry(source, target, name, name)

    def _entry(self, source: int, target: int, name: str, path: str) -> Iterator[Copied]:
        with ExitStack() as opened:
            content: int | str | BinaryIO | None = None
            try:
                status = os.lstat(name, dir_fd=source)
                if path not in self._left_empty and (content := _open(source, name, path, status, opened)) is None:
                    return
            except FileNotFoundError:
                return
            except OSError as error:
                self.unreadable[path] = why_unreadable(error)
                return
            if isinstance(content, str):
                os.symlink(content, name, dir_fd=target)
            elif stat.S_ISDIR(status.st_mode):
                is_new = _make_folder(target, name)
                folder = opened.enter_context(folder_at(target, name))
                if isinstance(content, int):
                    for inner in os.listdir(content):
                        yield from self._entry(content, folder, inner, f"{path}/{inner}")
                if is_new:
                    os.fchmod(folder, status.st_mode & 0o777)
            else:
                assert not isinstance(content, int)
                self._write_file(content, target, name, status)
        yield Copied(path, status, os.lstat(name, dir_fd=target))

    def _write_file(self, source: BinaryIO | None, folder: int, name: str, status: os.stat_result) -> None:
        is_cloned = source is not None and sys.platform == "darwin" and _clone_on_macos(source, folder, name)
        flags = os.O_RDONLY if is_cloned else os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o600, dir_fd=folder), "rb" if is_cloned else "wb") as copy:
            if source and status.st_size and not is_cloned and not self._clone_on_linux(source, copy):
                shutil.copyfileobj(source, copy)
                copy.flush()
            os.fchmod(copy.fileno(), status.st_mode & 0o777)
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))  # make and git go by these

    def _clone_on_linux(self, source: BinaryIO, copy: BinaryIO) -> bool:
        if self._can_clone and sys.platform == "linux":
            with suppress(OSError):
                fcntl.ioctl(copy, _FICLONE, source.fileno())
                return True
        self._can_clone = False
        return False


def copy_tree(source: Path, target: Path, part: str = "", left_empty: Container[str] = ()) -> None:
    """Copies all that can be read of a folder, or of one path in it. Raises OSError."""
    for _ in TreeCopier(source, target, left_empty).copy(part):
        pass


def _open(parent: int, name: str, path: str, status: os.stat_result, opened: ExitStack) -> int | str | BinaryIO | None:
    """A folder's descriptor, a link's target, or an open file. None for anything else."""
    if stat.S_ISDIR(status.st_mode):
        if path.count("/") >= MAX_DEPTH:
            raise OSError(f"over {MAX_DEPTH} folders deep")
        return opened.enter_context(folder_at(parent, name))
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(name, dir_fd=parent)
    return opened.enter_context(file_at(parent, name)) if stat.S_ISREG(status.st_mode) else None


def _make_folder(parent: int, name: str) -> bool:
    """Returns False if the target has it already, as a fresh workspace has the folders that its mounts need."""
    try:
        os.mkdir(name, 0o700, dir_fd=parent)
    except FileExistsError:
        return False
    return True


def _clone_on_macos(source: BinaryIO, folder: int, name: str) -> bool:
    return bool(ctypes.CDLL(None).fclonefileat(source.fileno(), folder, os.fsencode(name), 0) == 0)
