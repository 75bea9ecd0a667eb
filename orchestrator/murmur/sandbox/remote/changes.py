"""A server's end of a sent folder: it finds what has changed in a sandbox's working folder, on its own disk."""

import asyncio
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from murmur.engines.command import Writer
from murmur.sandbox.remote.batches import in_batches, in_thread_uninterrupted
from murmur.workspace.layout import WORKSPACE
from murmur_sandbox.programs.storage import CHANGES, CLOCK_TICK_NS, END, RECEIVED, START, TRACK, Keeper

CLOCK_TICK_SECONDS = CLOCK_TICK_NS / 1e9

_ROOT = WORKSPACE.name.encode()


class ChangeFinder:
    """Reads a folder that a sandbox may be changing, and follows no link in it. Until `begin`, all of it is new."""

    def __init__(self, folder: Path) -> None:
        self._keeper = Keeper(lambda _: bytes(folder))
        self._lock = asyncio.Lock()
        self._latest: str | None = None  # the name of the latest answer, if it was given whole
        self._frozen: IO[bytes] | None = None
        self._tell(TRACK, _ROOT)

    async def begin(self) -> None:
        """Takes the folder as it is now for what the caller has."""
        async with self._lock:
            await in_thread_uninterrupted(partial(self._tell, START))

    async def freeze(self, room: int, spare: Path) -> None:
        """Leaves all later changes out of the answers. Until `close`, those so far are kept in the folder `spare`."""

        def keep() -> None:
            try:
                file.writelines(self._changes(room))
            finally:
                self._tell(END)

        async with self._lock:
            file = self._frozen = tempfile.TemporaryFile(dir=spare)  # noqa: SIM115
            await in_thread_uninterrupted(keep)

    def close(self) -> None:
        if self._frozen:
            self._frozen.close()

    async def write_changes(self, name: str, since: str | None, room: int, write: Writer) -> None:
        """Writes a keeper's records, of up to `room` bytes. `since` names the latest answer that was stored."""
        async with self._lock:
            if file := self._frozen:
                file.seek(0)
                async for batch in in_batches(iter(partial(file.read, 1 << 20), b"")):
                    await write(batch)
                return
            if since and since == self._latest:
                self._tell(RECEIVED)
            self._latest = None
            try:
                async for batch in in_batches(self._changes(room)):
                    await write(batch)
            finally:
                self._tell(END)
            self._latest = name

    def _changes(self, room: int) -> Iterator[bytes]:
        records = self._keeper.handle(CHANGES, b"\0%d" % room)
        next(records)  # the growth, which is the server's concern
        yield from records

    def _tell(self, tag: bytes, payload: bytes = b"") -> None:
        for _ in self._keeper.handle(tag, payload):
            pass
