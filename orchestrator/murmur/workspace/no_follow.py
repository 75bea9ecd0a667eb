"""Opens paths in a folder that a capsule could write to: by descriptor, through no link, and whatever their modes."""

import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

READ = os.R_OK | os.X_OK
WRITE = READ | os.W_OK


@contextmanager
def folder_at(parent: int | None, name: str | Path, access: int = READ) -> Iterator[int]:
    """Opens a folder and yields its descriptor. A mode that denies `access` is lifted until the block ends."""
    fd, mode = _open(parent, name, os.O_DIRECTORY, access)
    try:
        yield fd
    finally:
        if mode is not None:
            os.fchmod(fd, mode)
        os.close(fd)


@contextmanager
def parent_of(root: Path, path: str, access: int = READ) -> Iterator[tuple[int, str]]:
    """Opens the folder that holds `path`. Yields its descriptor, and the name of `path` in it."""
    *above, name = path.split("/")
    steps: list[str | Path] = [root, *above]
    with ExitStack() as opened:
        fd = None
        for step in steps[:-1]:
            fd = opened.enter_context(folder_at(fd, step))
        yield opened.enter_context(folder_at(fd, steps[-1], access)), name


def file_at(parent: int, name: str) -> BinaryIO:
    """Opens a file for reading. Raises OSError for anything but a regular file."""
    if stat.S_ISREG(os.lstat(name, dir_fd=parent).st_mode):
        fd, mode = _open(parent, name, os.O_NONBLOCK, os.R_OK)
        if mode is not None:
            os.fchmod(fd, mode)
        if stat.S_ISREG(os.fstat(fd).st_mode):  # it may have been swapped in between
            return open(fd, "rb")
        os.close(fd)
    raise OSError("not a regular file")


def set_mode(parent: int | None, name: str | Path, mode: int) -> None:
    try:
        os.chmod(name, stat.S_IMODE(mode), dir_fd=parent, follow_symlinks=False)
    except (NotImplementedError, ValueError):  # what Python raises for a link
        raise OSError("its mode cannot be set") from None


def birth_time_ns(parent: int, name: str) -> int:
    """A file's creation time, in Unix nanoseconds. Where the file system does not record that, its last write."""
    status = os.lstat(name, dir_fd=parent)
    if sys.platform != "linux":
        return int(getattr(status, "st_birthtime", status.st_mtime) * 1e9)

    import ctypes  # `os` has no statx, and only an undo needs it

    no_follow, birth_time, birth_time_offset = 0x100, 0x800, 80
    statx, result = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    failed = not statx or statx(parent, os.fsencode(name), no_follow, birth_time, result)
    if failed or not struct.unpack_from("I", result)[0] & birth_time:
        return status.st_mtime_ns
    seconds, nanoseconds = struct.unpack_from("qI", result, birth_time_offset)
    return int(seconds * 10**9 + nanoseconds)


def _open(parent: int | None, name: str | Path, flags: int, access: int) -> tuple[int, int | None]:
    """Opens a path, first changing its mode if we own it and lack `access`.

    Returns the descriptor, and the mode to restore if it was changed.
    """
    status, flags = os.lstat(name, dir_fd=parent), flags | os.O_RDONLY | os.O_NOFOLLOW
    wanted = status.st_mode | access << 6
    if wanted == status.st_mode or status.st_uid != os.geteuid() or not status.st_uid:
        return os.open(name, flags, dir_fd=parent), None
    set_mode(parent, name, wanted)
    try:
        return os.open(name, flags, dir_fd=parent), stat.S_IMODE(status.st_mode)
    except OSError:
        set_mode(parent, name, status.st_mode)
        raise
