"""File operations on the host that stay correct after a crash, or beside a second `mur`."""

import fcntl
import os
import select
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

_TEMP_SUFFIX_BYTES = 4  # of randomness, in a temporary file's name


class NotRegularFileError(OSError):
    """A path is a link, a folder, a pipe or a device, where a regular file is needed."""


def open_regular(path: Path | str, folder: int | None = None) -> BufferedReader:
    """Opens a regular file that may have been swapped for something else. Raises OSError.

    No link at `path` is followed, and no pipe is waited for. `folder` is the descriptor that `path` starts from.
    """
    if not stat.S_ISREG(os.lstat(path, dir_fd=folder).st_mode):
        raise NotRegularFileError(f"{path} is not a plain file")
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


@contextmanager
def lock_folder(folder: Path, *, wait: bool = True) -> Iterator[int]:
    """Holds an exclusive lock on a folder, and yields its descriptor.

    Without `wait`, raises BlockingIOError if another process has the lock.
    """
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield fd
    finally:
        os.close(fd)


def is_gone(path: Path) -> bool:
    """Whether a path is known not to exist.

    It is False for what cannot be looked at, as in a folder with no access, or on a share that does not answer.
    """
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def write_all(fd: int, data: bytes) -> None:
    """Writes all of `data`, waiting for room even on a descriptor that somebody else has made non-blocking."""
    pending = memoryview(data)
    while pending:
        try:
            pending = pending[os.write(fd, pending) :]
        except BlockingIOError:
            select.select([], [fd], [])


def write_new(path: Path, data: bytes) -> None:
    """Creates a file that must not exist yet, and syncs it to the disk."""
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, data: bytes) -> None:
    """Writes a file atomically, by renaming a temporary one. A link at `path` is replaced, and not followed."""
    temp = path.with_name(f".{path.name}.{os.urandom(_TEMP_SUFFIX_BYTES).hex()}")
    try:
        write_new(temp, data)
        temp.replace(path)
    finally:
        temp.unlink(missing_ok=True)


def remove_temp_files(folder: Path, names: str) -> None:
    """Removes the temporary files that a killed `replace_file` has left, for the files that match the glob `names`.

    The caller must hold their writers' lock.
    """
    for temp in folder.glob(f".{names}.{'[0-9a-f]' * 2 * _TEMP_SUFFIX_BYTES}"):
        with suppress(OSError):
            temp.unlink()


def is_open_at(fd: int, path: Path) -> bool:
    """Whether `path` still names an open file. Its count of links cannot tell, since macOS keeps a folder's."""
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(fd), path.lstat())
    return False
