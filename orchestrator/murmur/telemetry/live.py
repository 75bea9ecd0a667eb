"""Exports a session's spans while it runs. Whatever goes wrong costs one warning, and a bounded wait at the end."""

import asyncio
import contextlib
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from murmur.errors import MurError, Notice, Notify
from murmur.telemetry.assembly import Assembler
from murmur.telemetry.endpoints import Endpoint
from murmur.telemetry.span import Span
from murmur.telemetry.stack.autostart import Autostart
from murmur.threads import in_thread
from murmur.trace.events import Event

if TYPE_CHECKING:
    from murmur.telemetry.otlp import Sender

EXIT_SECONDS = 2.5  # the docs promise that export delays an exit by at most 3 s
POLL_SECONDS = 0.2
MAX_PENDING_SPANS = 100_000  # about 100 MB


class LiveExport:
    """A trace observer that sends a session's spans to a collector as each task ends.

    With `autostart`, spans are held until the local stack is ready for them.
    """

    def __init__(self, endpoint: Endpoint, trace: Path, log: Path, autostart: Autostart | None, notify: Notify) -> None:
        self._endpoint = endpoint
        self._trace = trace
        self._log = log
        self._autostart = autostart
        self._notify = notify
        self._assembler = Assembler()
        self._pending: list[Span] = []
        self._changed = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None
        self._sender: Sender | None = None
        self._is_closing = self._has_warned = False

    def __call__(self, event: Event) -> None:
        try:
            # Not sooner: a launch that is refused should start nothing.
            self._worker = self._worker or asyncio.create_task(self._work())
            spans = self._assembler.add(event)
        except Exception as error:
            self._fail(error)
            return
        if len(self._pending) > MAX_PENDING_SPANS:
            self._fail(self._unsent("too many are waiting"))
        elif spans:
            self._pending += spans
            self._changed.set()

    async def close(self) -> None:
        """Sends the remaining spans, waiting at most EXIT_SECONDS. Call it once the trace is closed."""
        if not self._worker:
            return
        self._is_closing = True
        self._changed.set()
        deadline = time.monotonic() + EXIT_SECONDS
        try:
            while not self._worker.done():
                if time.monotonic() > deadline or (self._sender and self._sender.is_refused):
                    self._fail(self._unsent((self._sender and self._sender.problem) or "it did not answer in time"))
                    break
                await asyncio.wait([self._worker], timeout=0.02)
        finally:
            self._worker.cancel()

    async def _work(self) -> None:
        try:
            if self._autostart and not await self._wait_for_stack(self._autostart):
                return
            sender = self._sender = await in_thread(self._open)
            while self._pending or not self._is_closing:
                if not self._pending:
                    await self._changed.wait()
                self._changed.clear()
                spans, self._pending = self._pending, []
                try:
                    await in_thread(partial(sender.send, spans))
                except MurError as error:
                    self._fail(error)
        except Exception as error:
            self._fail(error)

    async def _wait_for_stack(self, autostart: Autostart) -> bool:
        """Starts the local stack if needed, and waits for it.

        Returns False if the session ends first. The process that is starting the stack then sends the trace.
        """
        if not await in_thread(autostart.is_needed):
            return True
        self._notify(autostart.begin())
        failure = None
        while not await in_thread(autostart.is_ready):
            if not failure and (failure := autostart.failure()):
                self._fail(failure)
            if self._is_closing:
                autostart.queue_trace(self._trace)
                return False
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), POLL_SECONDS)
        return True

    def _open(self) -> "Sender":
        from murmur.telemetry.otlp import Sender  # slow to load, so it is loaded on a worker thread

        return Sender(self._endpoint)

    def _unsent(self, reason: str) -> MurError:
        return MurError("E-OBS-001", f"cannot send spans to {self._endpoint}: {reason}")

    def _fail(self, error: Exception) -> None:
        error = error if isinstance(error, MurError) else self._unsent(repr(error))
        with contextlib.suppress(OSError), self._log.open("a", errors="replace") as log:
            log.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {error.message}\n")
        if not self._has_warned:
            self._has_warned = True
            later = f"`mur trace export {self._trace}` sends them later"
            self._notify(Notice("warning", error.message, "; ".join(filter(None, [error.hint, later]))))
