"""Reaches into a folder that a capsule has had: by descriptor, through no link, and whatever modes it has left."""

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
    fd, mode = _open(parent, name, os.O_DIRECTORY, access)
    try:
        yield fd
    finally:
        if mode is not None:
            os.fchmod(fd, mode)
        os.close(fd)


@contextmanager
def parent_of(root: Path, path: str, access: int = READ) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, and its name there."""
    *above, name = path.split("/")
    steps: list[str | Path] = [root, *above]
    with ExitStack() as opened:
        fd = None
        for step in steps[:-1]:
            fd = opened.enter_context(folder_at(fd, step))
        yield opened.enter_context(folder_at(fd, steps[-1], access)), name


def file_at(parent: int, name: str) -> BinaryIO:
    """Raises OSError for anything but a regular file."""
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
    except (NotImplementedError, ValueError):  # Python's words for a link
        raise OSError("its mode cannot be set") from None


def born_at(parent: int, name: str) -> int:
    """When it was made, in Unix nanoseconds. Where the file system does not say, when it was last written."""
    status = os.lstat(name, dir_fd=parent)
    if sys.platform != "linux":
        return int(getattr(status, "st_birthtime", status.st_mtime) * 1e9)

    import ctypes  # `os` has no statx

    no_follow, birth_time, birth_time_offset = 0x100, 0x800, 80
    statx, result = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    failed = not statx or statx(parent, os.fsencode(name), no_follow, birth_time, result)
    if failed or not struct.unpack_from("I", result)[0] & birth_time:
        return status.st_mtime_ns
    seconds, nanoseconds = struct.unpack_from("qI", result, birth_time_offset)
    return int(seconds * 10**9 + nanoseconds)


def _open(parent: int | None, name: str | Path, flags: int, access: int) -> tuple[int, int | None]:
    """If its mode denies us this access and it is ours, that is changed. The mode to go back to is then returned."""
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
