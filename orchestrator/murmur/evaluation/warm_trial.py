"""A trial whose sandbox starts ahead, with its copy and its set-up, while earlier trials still run."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from murmur.errors import Notify
from murmur.evaluation.record import Result
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.warm import remove_unused
from murmur.threads import in_thread, wait_uninterrupted

TrialEnd = tuple[Result, str] | None  # as from `run_trial`


class WarmTrial:
    """A `WarmSandbox` whose agent is held back until a worker asks for its `result`.

    It stays healthy even if its start fails, since that failure is the trial's result.
    """

    is_healthy = True

    def __init__(self, run: Callable[["WarmTrial"], Coroutine[Any, Any, TrialEnd]]) -> None:
        """`run` runs the trial. It sets `folder`, and takes the step `until_taken` before the task."""
        self.is_ready = False
        self.folder: Path | None = None  # the session's
        self._is_taken = asyncio.Event()
        self._running = asyncio.create_task(run(self))

    async def until_taken(self, _: RecordedSandbox) -> None:
        self.is_ready = True
        await self._is_taken.wait()

    async def result(self) -> TrialEnd:
        self._is_taken.set()
        return await self._running

    def stop(self) -> None:
        self._running.cancel()

    async def remove(self, notify: Notify) -> None:
        """Waits until one that was stopped is gone, and removes its session."""
        await wait_uninterrupted(self._running)
        if not self._running.cancelled():
            self._running.exception()  # whatever became of it, its trial is still to be run
        if self.folder:
            await in_thread(partial(remove_unused, self.folder, notify))
