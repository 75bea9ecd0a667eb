"""The host's client of a storage's keeper."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from murmur.engines.contract import Attachment, NoPythonError
from murmur.errors import MurError
from murmur.sandbox.file_records import Record, take_records
from murmur.text import stderr_tail
from murmur.threads import in_thread, together
from murmur_sandbox.programs import storage
from murmur_sandbox.programs.files import record

STALL_SECONDS = 300  # it is silent while it looks through the files
BATCH_BYTES = 1 << 20

OnRecord = Callable[[Record], object]


class KeeperClient:
    """Asks a keeper, one exchange at a time. Nothing that it answers can be trusted."""

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment

    async def ask(self, requests: Iterable[bytes], on_record: OnRecord) -> None:
        """Sends whole records, and passes on the answers. Both may block. After a failure it cannot be asked again."""
        try:
            async with asyncio.timeout(STALL_SECONDS) as self._stall:
                await together(self._send(iter(requests)), self._receive(on_record))
        except TimeoutError:
            raise MurError("E-IO-003", f"a file transfer stood still for {STALL_SECONDS} s") from None

    async def _send(self, requests: Iterator[bytes]) -> None:
        while batch := await in_thread(partial(_next_batch, requests)):
            self._attachment.write(batch)
            try:
                await self._attachment.drain()
            except OSError:
                return  # the other half finds out why
            self._progress()
        self._attachment.write(record(storage.END))

    async def _receive(self, on_record: OnRecord) -> None:
        unread = bytearray()
        while data := await self._attachment.read():
            self._progress()
            unread += data
            if await in_thread(partial(_pass_on, unread, on_record)):
                return
        exit_info = await self._attachment.exit_info()
        message = f"the container that keeps the sandbox's files ended{stderr_tail(exit_info.diagnostics)}"
        raise NoPythonError(message) if exit_info.exit_code == 1 else MurError("E-RUN-001", message)

    def _progress(self) -> None:
        if not self._stall.expired():
            self._stall.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)


def _next_batch(records: Iterator[bytes]) -> bytes:
    batch = bytearray()
    while len(batch) < BATCH_BYTES and (each := next(records, None)):
        batch += each
    return bytes(batch)


def _pass_on(unread: bytearray, on_record: OnRecord) -> bool:
    """Returns whether the answer has ended."""
    for each in take_records(unread):
        if each.tag == storage.END:
            return True
        on_record(each)
    return False
