"""Runs a command's coroutine, and turns Ctrl-C, SIGTERM and a closed terminal into an orderly stop."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopper:
    """Runs a coroutine until it ends or a stop signal comes.

    The signal cancels the coroutine, unless `on_stop` has been set to a gentler way to stop it.
    """

    def __init__(self) -> None:
        self.on_stop: Callable[[], object] | None = None
        self.received: int | None = None

    @property
    def exit_code(self) -> int:
        return 128 + (self.received or signal.SIGTERM)

    def run(self, work: Coroutine[Any, Any, int]) -> int:
        # Not asyncio.run, which would wait for threads that are stuck on a slow server.
        loop = asyncio.new_event_loop()
        task = loop.create_task(work)
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, self._stop, number, task)
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            return self.exit_code

    def _stop(self, number: int, task: asyncio.Task[int]) -> None:
        if self.received is None:
            self.received = number
            (self.on_stop or task.cancel)()
