"""The writes that running sessions have made, and that the database has yet to take."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from murmur.serve.logs import log, log_error
from murmur.serve.state.database import DatabaseError

RETRY_SECONDS = 1


@dataclass
class _Write:
    perform: Callable[[], Awaitable[object]]
    done: asyncio.Event = field(default_factory=asyncio.Event)


class PendingWrites:
    """Performs writes in the background and in order, so that no session waits for the database.

    A write that fails is tried again until it succeeds, and the later ones wait behind it. So each must be safe to
    repeat.
    """

    def __init__(self) -> None:
        self.failure: DatabaseError | None = None  # of the last attempt, while writes are held up
        self._writes: dict[Hashable, _Write] = {}
        self._attempted = asyncio.Event()
        self._try_now = asyncio.Event()
        self._writer: asyncio.Task[None] | None = None

    def add(self, key: Hashable, perform: Callable[[], Awaitable[object]]) -> None:
        """Queues a write. It replaces any with the same key, and goes to the end of the queue."""
        replaced = self._writes.pop(key, None)
        self._writes[key] = _Write(perform, replaced.done) if replaced else _Write(perform)
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def wait(self) -> None:
        """Waits until all that was queued before this call is stored, however long the database is away."""
        for write in list(self._writes.values()):
            await write.done.wait()

    async def flush(self) -> None:
        """Waits like `wait`, but only while writes succeed. Afterwards, `failure` tells which it was."""
        for write in list(self._writes.values()):
            while not (write.done.is_set() or self.failure):
                self._attempted.clear()
                await self._attempted.wait()

    async def retry(self) -> bool:
        """Tries the writes at once, even if the last attempt failed. Returns whether they are stored."""
        self.failure = None
        self._try_now.set()
        await self.flush()
        return not self.failure

    def close(self) -> None:
        if self._writer:
            self._writer.cancel()
        if self.failure:
            log(f"{len(self._writes)} changes of state are lost", logging.ERROR, cause=self.failure.message)

    async def _write_all(self) -> None:
        while self._writes:
            key, write = next(iter(self._writes.items()))
            try:
                await write.perform()
            except DatabaseError as error:
                if not self.failure:
                    log_error(error)
                self.failure = error
                self._attempted.set()
                self._try_now.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._try_now.wait(), RETRY_SECONDS)
                continue
            except Exception as error:  # it would fail again, and hold up every other
                log("an internal error", logging.ERROR, error)
            if self._writes.get(key) is write:
                del self._writes[key]
                write.done.set()
            if self.failure and not self._writes:
                self.failure = None
                log("no task's state is left unsaved")
            self._attempted.set()
