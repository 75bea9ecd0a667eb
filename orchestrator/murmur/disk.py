"""Steps on the host's disk that a crash, or a second `mur`, cannot make go wrong."""

import fcntl
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DRAFT_BYTES = 4  # random ones, in its name


@contextmanager
def exclusively(folder: Path, *, wait: bool = True) -> Iterator[int]:
    """Gives its descriptor. Without `wait`, raises BlockingIOError if another process holds the folder."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield fd
    finally:
        os.close(fd)


def is_gone(path: Path) -> bool:
    """False for what cannot be looked at, as in a folder with no access, or on a share that does not answer."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def write_all(fd: int, data: bytes) -> None:
    """Waits for room, even on a descriptor that somebody else has made non-blocking."""
    pending = memoryview(data)
    while pending:
        try:
            pending = pending[os.write(fd, pending) :]
        except BlockingIOError:
            select.select([], [fd], [])


def write_new(path: Path, data: bytes) -> None:
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, data: bytes) -> None:
    """A link at `path` is replaced, and not followed."""
    draft = path.with_name(f".{path.name}.{os.urandom(_DRAFT_BYTES).hex()}")
    try:
        write_new(draft, data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path, names: str) -> None:
    """Those that a killed `replace_file` has left of the files that match `names`. Hold their writers' lock."""
    for draft in folder.glob(f".{names}.{'[0-9a-f]' * 2 * _DRAFT_BYTES}"):
        with suppress(OSError):
            draft.unlink()
