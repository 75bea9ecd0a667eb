"""Sends a working folder to a sandbox on a server, and brings its changes back."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import closing, suppress

from murmur.errors import MurError, Notice, io_error
from murmur.file_names import name_list
from murmur.sandbox.backend import notify_logger
from murmur.sandbox.remote import wire
from murmur.sandbox.remote.batches import in_batches, in_thread_uninterrupted
from murmur.sandbox.remote.calls import Link
from murmur.sandbox.remote.workdir import SentFolder
from murmur_sandbox.programs.files import ENTRY_BYTES

PULL_SECONDS = 30  # between two fetches of a workdir's changes, so that little is lost with the server


class WorkdirSync:
    """Keeps the private copy of a user's folder up to date with a sandbox. `room` is how many bytes it may grow by."""

    def __init__(self, link: Link, folder: SentFolder, room: int) -> None:
        self._link, self._folder, self._room = link, folder, room
        self._sent_bytes = 0
        self._stored: str | None = None  # the latest call whose changes were stored
        self._pulling = asyncio.Lock()
        self._pull_at = time.monotonic() + PULL_SECONDS

    async def send(self) -> None:
        await _fill(self._link, in_batches(map(self._counted, self._folder.records())))

    async def pull(self) -> None:
        """Stores what has changed in the private copy."""
        folder = self._folder
        async with self._pulling:
            with closing(folder.writer(self._sent_bytes + self._room)) as writer:
                async with self._link.calling(wire.Changes(kind="changes", since=self._stored)) as call:
                    await call.receive_records(lambda change: writer.add(folder.routed(change)))
                await in_thread_uninterrupted(writer.finish)
            if writer.failure:
                raise io_error(writer.failure, "store the sandbox's changes")
            self._stored = call.id
        folder.warn(writer)

    def pull_if_due(self) -> None:
        """Starts a pull in the background, at most once in PULL_SECONDS."""

        async def pull() -> None:
            with suppress(MurError, OSError):  # the last pull reports what is wrong
                await self.pull()

        if not self._link.exit_status and not self._pulling.locked() and time.monotonic() > self._pull_at:
            self._pull_at = time.monotonic() + PULL_SECONDS
            self._link.begin(pull())

    def _counted(self, record: bytes) -> bytes:
        self._sent_bytes += max(len(record), ENTRY_BYTES)
        return record


async def copy_workdir(source: Link, target: Link) -> None:
    """Fills one sandbox's working folder with all that another's holds."""

    async def records() -> AsyncIterator[bytes]:
        async with source.calling(wire.Changes(kind="changes", whole=True)) as call:
            while not call.state.done and not call.state.has_output:
                await call.update()
            if call.state.stdout:
                yield call.state.stdout
            while call.state.has_output and (data := await call.read("stdout")):
                yield data
            while not call.state.done:
                await call.update()
            call.check()

    await _fill(target, records())


async def _fill(link: Link, records: AsyncIterator[bytes]) -> None:
    state = await link.run(wire.Fill(kind="fill"), records)
    if state.left_out:
        names = name_list([f"{name} ({why})" for name, why in state.left_out.items()])
        notify_logger(Notice("warning", f"cannot write in the sandbox: {names}"))
