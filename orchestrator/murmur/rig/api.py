"""`murmur.Rig`: a rig's cases, from a Python test."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from murmur.errors import log_notice
from murmur.rig.cases import CaseReport, run_case
from murmur.rig.plan import load_rig
from murmur.rig.result import Result

_notify = partial(log_notice, logging.getLogger("murmur"))


class Rig:
    """Runs the cases of a rig from a Python test.

    `path` is a rig's file, or a folder with a `rig.yaml`. It is read at once, but nothing runs until `test` is called.
    """

    def __init__(self, path: str | os.PathLike[str] = "rig.yaml") -> None:
        self._plan = load_rig(Path(path).absolute(), _notify)

    @property
    def cases(self) -> list[str]:
        """The names of the rig's cases, in the order of its file."""
        return [case.name for case in self._plan.file.cases]

    def test(self, case: str, *, record: bool = False) -> Result:
        """Runs a case as `mur rig test` does. Raises AssertionError, with the same report, unless it passes."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if case not in self.cases:
            raise LookupError(f"there is no case named {case!r}; the cases are {self.cases}")
        chosen = self._plan.file.cases[self.cases.index(case)]
        report = _run_in_thread(run_case(self._plan, chosen, "record" if record else "replay", _notify))
        if not report.passed:
            raise AssertionError("\n".join([case, *report.explanation()]))
        return report.result


def _run_in_thread(work: Coroutine[Any, Any, CaseReport]) -> CaseReport:
    """Runs a case on a new thread, since the caller's may already have an event loop.

    If the caller is interrupted, the case is cancelled, and its members are still stopped.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    finally:
        if not loop.is_running():  # it still is after a second interruption
            loop.close()
