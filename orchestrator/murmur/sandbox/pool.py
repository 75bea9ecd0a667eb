"""`murmur.SandboxPool` and `murmur.AsyncSandboxPool`: sandboxes that are started ahead, and each used once."""

import asyncio
import atexit
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from murmur.errors import MurError, Notice
from murmur.sandbox.api import AsyncSandbox
from murmur.sandbox.arguments import bad_argument, to_count
from murmur.sandbox.backend import notify_logger
from murmur.sandbox.blocking import Sandbox
from murmur.sandbox.local import LocalSandbox
from murmur.sandbox.warm import WarmPool, abandoned_sessions, remove_unused
from murmur.threads import LoopThread, in_thread, wait_uninterrupted
from murmur.workspace.layout import Layout

MAX_SIZE = 1024
PAUSE_SECONDS = 0.02  # long enough for the first command of a sandbox that has just been taken


class AsyncSandboxPool:
    """Keeps `size` sandboxes started, so that `take` need not wait for one. Use it with `async with`.

    The other arguments are those of `AsyncSandbox`. A sandbox that is never taken leaves no session behind.
    """

    def __init__(self, size: int, **arguments: Any) -> None:
        """Checks the arguments, and starts nothing."""
        self._warm = WarmPool(to_count(size, "size", MAX_SIZE), self._start_one, PAUSE_SECONDS)
        self._box = AsyncSandbox(**arguments)  # never started: each sandbox is made after it
        if not isinstance(model := self._box._backend, LocalSandbox):
            raise bad_argument("url", "a pool's sandboxes are run by this process", "use Sandbox(url=…) for each")
        if arguments.get("workdir") is not None and not arguments.get("copy"):
            raise bad_argument("workdir", "a pool's sandboxes cannot all work in one folder", "pass copy=True too")
        self._model = model
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_closed = False

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def start(self) -> Self:
        """Starts the sandboxes, and returns the pool when all are ready. `async with` does this."""
        if self._loop or self._is_closed:
            raise MurError("E-API-002", "a pool can be started only once", "make a new one")
        self._loop = asyncio.get_running_loop()
        self._warm.fill()
        first = list(self._warm.waiting)
        try:
            for each in first:
                await each.until_ready()
            await in_thread(lambda: _remove_abandoned(first[0].sandbox.core.layout))
        except BaseException as error:
            await self.close()
            if isinstance(error, MurError) and (hint := _hint_without_record(error)) != error.hint:
                raise MurError(error.code, error.message, hint) from None
            raise
        return self

    async def take(self) -> AsyncSandbox:
        """Returns a started sandbox, which is the caller's to close, and starts another in its place.

        If none is waiting, it starts one now.
        """
        self._check_loop()
        if not self._loop or self._is_closed:
            problem = "the pool is closed" if self._is_closed else "the pool is not started"
            raise MurError("E-API-002", problem, "take sandboxes inside its `with` block")
        if warm := self._warm.take():
            return self._box._with_started(await warm.hand_over())
        self._warm.refill()
        sandbox = self._model.another()
        await sandbox.start()
        return self._box._with_started(sandbox)

    async def close(self) -> None:
        """Returns when the sandboxes that were not taken are gone. Those that were taken run on."""
        self._check_loop()
        self._is_closed = True
        self._warm.close()
        await wait_uninterrupted(*self._tasks)

    def _check_loop(self) -> None:
        if self._loop and not self._is_closed and self._loop is not asyncio.get_running_loop():
            raise MurError("E-API-002", "the pool belongs to another event loop", "from threads, use SandboxPool")

    def _start_one(self) -> "_Unused":
        def on_end(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            self._warm.on_end(unused)

        unused = _Unused(self._model.another(), self._warm.close)
        self._tasks.add(unused.task)
        unused.task.add_done_callback(on_end)
        return unused


class _Unused:
    """A sandbox of a pool. Its `task` lasts until it is taken, or has been removed with its session."""

    def __init__(self, sandbox: LocalSandbox, on_loop_end: Callable[[], None]) -> None:
        sandbox.is_withheld = True
        self.sandbox = sandbox
        self._released = asyncio.get_running_loop().create_future()
        self._starting = asyncio.create_task(sandbox.start())
        self.task = asyncio.create_task(self._keep(on_loop_end))

    @property
    def is_ready(self) -> bool:
        return self.sandbox.is_up

    @property
    def is_healthy(self) -> bool:
        return not self._released.done() and self.sandbox.is_usable

    def stop(self) -> None:
        if not self._released.done():
            self._released.set_result(None)

    async def until_ready(self) -> None:
        await asyncio.wait([self._starting])
        if self._starting.cancelled():
            raise MurError("E-API-002", "the pool is closed", "start a new one")
        self._starting.result()

    async def hand_over(self) -> LocalSandbox:
        """From here on it is like any other sandbox, also if its start fails or the caller is cancelled."""
        try:
            self.sandbox.publish()
        finally:
            self.stop()
        await self._starting
        return self.sandbox

    async def _keep(self, on_loop_end: Callable[[], None]) -> None:
        try:
            await asyncio.wait([self._starting, self._released], return_when=asyncio.FIRST_COMPLETED)
            gone = asyncio.create_task(self.sandbox.until_gone())
            await asyncio.wait([gone, self._released], return_when=asyncio.FIRST_COMPLETED)
            gone.cancel()
        except asyncio.CancelledError:  # a pool that nobody closed
            on_loop_end()
            raise
        finally:
            self.stop()
            if self.sandbox.is_withheld:
                await self._remove()

    async def _remove(self) -> None:
        with suppress(MurError):
            await self.sandbox.close()
        await asyncio.wait([self._starting])
        if not self._starting.cancelled() and isinstance(error := self._starting.exception(), MurError):
            message = f"a pool's sandbox did not start: {error.message}"
            notify_logger(Notice("warning", message, _hint_without_record(error)))
        if layout := self.sandbox.layout:
            await in_thread(lambda: remove_unused(layout.folder, notify_logger))
            if layout.trace_copy:
                shutil.rmtree(layout.trace_copy, ignore_errors=True)


def _remove_abandoned(beside: Layout) -> None:
    for own in filter(None, (beside.folder, beside.trace_copy)):
        for folder in abandoned_sessions(own.parent):
            remove_unused(folder, notify_logger)


def _hint_without_record(error: MurError) -> str | None:
    """The hint for a failed start whose session is removed. That of a set-up would name a log in the session."""
    if error.code == "E-RUN-015":
        return "to keep the record of a set-up, start one Sandbox with the same arguments"
    return error.hint


class SandboxPool:
    """Keeps `size` sandboxes started, so that `take` need not wait for one. Use it in a `with` block.

    The other arguments are those of `Sandbox`. A sandbox that is never taken leaves no session behind. It works from
    any thread.
    """

    def __init__(self, size: int, **arguments: Any) -> None:
        self._inner = AsyncSandboxPool(size, **arguments)
        self._thread = LoopThread()
        self._is_new = True

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.close()

    def start(self) -> Self:
        """Starts the sandboxes, and returns the pool when all are ready. `with` does this."""
        is_first, self._is_new = self._is_new, False
        if is_first:
            self._thread.hold(self)
            atexit.register(self.close)
        try:
            self._thread.run(self._inner.start())
        except BaseException:
            if is_first:
                self.close()
            raise
        return self

    def take(self) -> Sandbox:
        """Returns a started sandbox, which is the caller's to close, and starts another in its place.

        If none is waiting, it starts one now.
        """
        return Sandbox.__new__(Sandbox)._adopt(self._inner.take(), self._thread)

    def close(self) -> None:
        """Returns when the sandboxes that were not taken are gone. Those that were taken run on."""
        if self._thread.is_forked:
            return
        try:
            self._thread.run(self._inner.close(), must_finish=True)
        finally:
            self._thread.release(self)
            atexit.unregister(self.close)
