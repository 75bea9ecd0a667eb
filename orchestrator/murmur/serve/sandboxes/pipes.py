"""The bounded buffers between a call's work and the requests that feed it or read it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from murmur.sandbox.arguments import bad_argument

SMALL_BYTES = 64 << 10  # that a pipe may always hold, so that no call waits for another's reader
PIPE_BYTES = 2 << 20
SANDBOX_BYTES = 16 << 20  # that all the pipes of one sandbox share


class Changed:
    """Lets tasks wait for a condition, which is looked at again after each `notify`."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Returns whether the condition came to hold in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._event.wait()
        return bool(condition())


class Budget:
    """How many bytes the pipes of one sandbox hold."""

    held = 0


class Pipe:
    """A part of a stream of bytes: from `start`, which is the first that may still be asked for, to `end`."""

    def __init__(self, budget: Budget, changed: Changed) -> None:
        self.start = 0
        self.has_ended = False  # nothing more will be written
        self.is_closed = False  # nothing more will be read, so what is written is dropped
        self._budget, self._changed = budget, changed
        self._data = bytearray()

    @property
    def end(self) -> int:
        return self.start + len(self._data)

    @property
    def size(self) -> int:
        return len(self._data)

    @property
    def room(self) -> int:
        """How many bytes it should be given next."""
        if self._budget.held < SANDBOX_BYTES:
            return PIPE_BYTES // 2 if self.size <= PIPE_BYTES // 2 else 0
        return 2 * SMALL_BYTES if self.size <= SMALL_BYTES else 0

    async def write(self, data: bytes) -> None:
        """Waits while the reader is behind."""
        await self._changed.until(lambda: self.room)
        self.add(data)

    def add(self, data: bytes) -> None:
        if not self.is_closed:
            self._data += data
            self._budget.held += len(data)
            self._changed.notify()

    def finish(self) -> None:
        self.has_ended = True
        self._changed.notify()

    def peek(self) -> bytes:
        return bytes(self._data)

    def drop_before(self, offset: int) -> None:
        """Raises MurError for an offset that is not in the part that it holds."""
        if not self.start <= offset <= self.end:
            raise bad_argument("offset", f"{offset:,} is not from {self.start:,} to {self.end:,}")
        if count := offset - self.start:
            del self._data[:count]
            self.start, self._budget.held = offset, self._budget.held - count
            self._changed.notify()

    def close(self) -> None:
        self.is_closed = True
        self.drop_before(self.end)
        self._changed.notify()

    async def pieces(self) -> AsyncIterator[bytes]:
        """All that is written, for a reader in this process. A piece counts as held until the next is asked for."""
        while await self._changed.until(lambda: self.size or self.has_ended) and (
            data := bytes(self._data[: 256 << 10])
        ):
            yield data
            self.drop_before(min(self.start + len(data), self.end))
