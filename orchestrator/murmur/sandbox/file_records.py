"""The records in which files cross the channel, as the host writes and parses them."""

import errno
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import NamedTuple

from murmur.errors import MurError
from murmur_sandbox.programs.files import DATA, FILE, HEADER, MAX_RECORD, record


class Record(NamedTuple):
    """One record from a sandbox. Nothing in it has been checked but its size."""

    tag: bytes
    name: str
    detail: bytes  # a file's mode, a link's target, an error's symbol, or data

    @property
    def is_below_root(self) -> bool:
        """Whether its name is a plain path below the transfer's root. The root's own name, which is empty, is not."""
        return not {"", ".", ".."} & set(self.name.split("/"))

    @property
    def encoded(self) -> bytes:
        return record(DATA, self.detail) if self.tag == DATA else record(self.tag, os.fsencode(self.name), self.detail)

    def as_error(self, root: str) -> OSError:
        """The exception that an ERROR record stands for. `root` is the path that its name starts from."""
        symbol = self.detail.decode(errors="replace")
        code = next((number for number, known in errno.errorcode.items() if known == symbol), errno.EIO)
        reason = "Not a regular file" if code in (errno.EINVAL, errno.ENXIO) else os.strerror(code)
        return OSError(code, reason, f"{root.rstrip('/')}/{self.name}" if self.name else root)


def file_records(name: str, data: bytes, mode: int | None = None) -> Iterator[bytes]:
    yield record(FILE, os.fsencode(name), b"" if mode is None else b"%o" % mode)
    yield from data_records(data)


def data_records(data: bytes) -> Iterator[bytes]:
    return (record(DATA, data[start : start + MAX_RECORD]) for start in range(0, len(data), MAX_RECORD))


async def read_records(source: AsyncIterable[bytes]) -> AsyncIterator[Record]:
    """The records in a stream of bytes. Raises MurError if it ends inside one."""
    unread = bytearray()
    async for piece in source:
        unread += piece
        for each in take_records(unread):
            yield each
    if unread:
        raise MurError("E-IO-003", "a file transfer was cut short, in the middle of a record")


def take_records(buffer: bytearray) -> Iterator[Record]:
    while len(buffer) >= HEADER.size:
        tag, size = HEADER.unpack_from(buffer)
        if size > MAX_RECORD:
            raise MurError("E-RUN-001", f"the sandbox broke the protocol: it sent a record of {size:,} bytes")
        if len(buffer) < (end := HEADER.size + size):
            return
        payload = bytes(buffer[HEADER.size : end])
        del buffer[:end]
        name, _, detail = (b"", b"", payload) if tag == DATA else payload.partition(b"\0")
        yield Record(tag, os.fsdecode(name), detail)
