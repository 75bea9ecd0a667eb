"""Digests of an evaluation's inputs, by which a resumed one can tell that they have not changed."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from murmur.errors import io_error
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.text import compact_json

# Each changes when a folder is only used, and not edited.
_IGNORED = (".git", "__pycache__", PROJECT_FOLDER, SESSIONS_FOLDER)


def value_digest(value: object) -> str:
    return hashlib.sha256(compact_json(value, sort_keys=True)).hexdigest()


def file_sha256(path: Path) -> str:
    """What `sha256sum` prints for a small file. Raises MurError if it cannot be read."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise io_error(error, f"read {path}") from None


def path_digest(path: Path, left_out: Collection[Path] = ()) -> str:
    """The digest of a file, or of the names and contents below a folder. Raises MurError if one cannot be read."""
    digest = hashlib.sha256()
    try:
        for part in _parts(path.resolve(), left_out):
            digest.update(part + b"\0")
    except OSError as error:
        raise io_error(error, f"read {error.filename or path}") from None
    return digest.hexdigest()


def _parts(top: Path, left_out: Collection[Path]) -> Iterator[bytes]:
    pending = [top]
    while pending:
        path = pending.pop()
        mode = path.lstat().st_mode
        yield b"%b %o" % (os.fsencode(path.relative_to(top)), stat.S_IFMT(mode) | mode & stat.S_IXUSR)
        if stat.S_ISDIR(mode):
            pending += sorted(child for child in path.iterdir() if child.name not in _IGNORED and child not in left_out)
        elif stat.S_ISLNK(mode):
            yield os.fsencode(os.readlink(path))
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()
