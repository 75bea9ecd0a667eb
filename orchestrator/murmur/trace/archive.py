"""A session's record as one file: a gzipped tar of its trace, its blobs and its seal."""

import gzip
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from murmur.disk import open_regular
from murmur.trace.seal import SEAL_FILE, SEAL_FOLDER, SEAL_PATH
from murmur.trace.writer import BLOBS_FOLDER, TRACE_FILE

MAX_UNPACKED_BYTES = 16 << 30
MAX_FILES = 1_000_000
PIECE_BYTES = 1 << 20

_BLOB = re.compile(f"{BLOBS_FOLDER}/[0-9a-f]{{64}}")
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def pack(session: Path, archive: IO[bytes]) -> None:
    """Writes the record in a session's folder to `archive`. Raises OSError.

    It follows no link, and takes nothing that the sandbox could write.
    """
    # In this format a short name has one plain header whatever the file's size, which is all that `unpack` takes.
    with tarfile.open(fileobj=archive, mode="w:gz", name="", compresslevel=3, format=tarfile.GNU_FORMAT) as tar:
        for name, file in _files(session):
            status, entry = os.fstat(file.fileno()), tarfile.TarInfo(name)
            entry.size, entry.mtime, entry.mode = status.st_size, int(status.st_mtime), 0o600
            tar.addfile(entry, file)


def unpack(archive: IO[bytes], session: Path) -> None:
    """Writes a record into the empty folder `session`. The archive may be hostile.

    Raises OSError if a file cannot be written, and ValueError, whose message goes on from "the archive", for one that
    is damaged, too large, or holds anything but the files of a record.
    """
    for name in (BLOBS_FOLDER, SEAL_FOLDER):
        (session / name).mkdir(0o700)
    try:
        with gzip.GzipFile(fileobj=archive, mode="rb") as tar:
            for entry in _entries(tar):
                with open(session / entry.name, "xb") as file:
                    for start in range(0, entry.size, PIECE_BYTES):
                        file.write(_read_exactly(tar, min(PIECE_BYTES, entry.size - start)))
                _read_exactly(tar, -entry.size % tarfile.BLOCKSIZE)
            if len(tar.read(PIECE_BYTES)) == PIECE_BYTES:  # reading to the end is what tests gzip's checksum
                raise ValueError("goes on after its end")
    except FileExistsError:
        raise ValueError("holds a file twice") from None
    except (gzip.BadGzipFile, zlib.error, EOFError, tarfile.HeaderError):
        raise ValueError("is damaged") from None
    if not (session / TRACE_FILE).exists():
        raise ValueError(f"has no {TRACE_FILE}")


def _files(session: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields each file of a record, open until the next is asked for. Only the trace must exist."""
    with ExitStack() as stack:

        def open_folder(path: str | Path, parent: int | None = None) -> int:
            folder = os.open(path, _FOLDER_FLAGS, dir_fd=parent)
            stack.callback(os.close, folder)
            return folder

        top = open_folder(session)
        with open_regular(TRACE_FILE, top) as file:
            yield TRACE_FILE, file
        with suppress(FileNotFoundError), open_regular(SEAL_FILE, open_folder(SEAL_FOLDER, top)) as file:
            yield SEAL_PATH, file
        with suppress(FileNotFoundError):
            blobs = open_folder(BLOBS_FOLDER, top)
            for name in sorted(os.listdir(blobs)):
                if _BLOB.fullmatch(path := f"{BLOBS_FOLDER}/{name}"):
                    with open_regular(name, blobs) as file:
                        yield path, file
    os.stat(session / TRACE_FILE)  # so that a folder which was being removed gives an error, and not half a record


def _entries(tar: gzip.GzipFile) -> Iterator[tarfile.TarInfo]:
    """Yields each header. `tarfile.open` would read an extended one into memory, however large it claimed to be."""
    total = 0
    for _ in range(MAX_FILES + 1):
        if not any(header := _read_exactly(tar, tarfile.BLOCKSIZE)):
            return
        entry = tarfile.TarInfo.frombuf(header, "ascii", "replace")
        if entry.type != tarfile.REGTYPE or not (entry.name in (TRACE_FILE, SEAL_PATH) or _BLOB.fullmatch(entry.name)):
            raise ValueError(f"holds {entry.name!r}, which is not a plain file of a record")
        total += entry.size
        if entry.size < 0 or total > MAX_UNPACKED_BYTES:
            raise ValueError(f"expands to over {MAX_UNPACKED_BYTES >> 30} GiB")
        yield entry
    raise ValueError(f"holds over {MAX_FILES:,} files")


def _read_exactly(tar: gzip.GzipFile, size: int) -> bytes:
    if len(data := tar.read(size)) < size:
        raise EOFError
    return data
