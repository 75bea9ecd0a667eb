"""Keeps the host's folders in step with a sandbox's storage."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from murmur.engines.contract import Attachment
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.file_names import name_list
from murmur.progress import working
from murmur.sandbox.file_records import Record, file_records
from murmur.sandbox.storage.changes import ChangeWriter
from murmur.sandbox.storage.fill import SentFiles, host_path, host_tree, owner_records
from murmur.sandbox.storage.keeper import KeeperClient, OnRecord
from murmur.threads import in_thread
from murmur.workspace.folder import SessionFolder
from murmur_sandbox.programs.files import record
from murmur_sandbox.programs.storage import CHANGES, COUNT, IGNORE, RECEIVED, START, TRACK

PULL_SECONDS = 5
REST_FACTOR = 10  # a pull looks at every file, so the pause after it grows with the time that it took


class Mirror:
    """Brings back what the sandbox writes, and sends in what the host writes to the session's folder.

    What it writes to the `staying` folders stays there. The storage may grow by `max_bytes`.
    """

    def __init__(
        self,
        sent: SentFiles,
        keeper: Attachment,
        folder: SessionFolder,
        staying: Iterable[Path],
        max_bytes: int,
        notify: Notify,
    ) -> None:
        self._plan = plan = sent.plan
        self._keeper, self._max_bytes, self._notify = KeeperClient(keeper), max_bytes, notify
        self._room = sent.sent_bytes + max_bytes  # the most that one pull may bring
        self._folder = folder.path
        self._staying = {name for path in staying for name in plan.names_of(path)}
        self._writable, self._fixed = plan.writable - self._staying, plan.fixed | self._staying
        self._waiting: dict[str, bytes] = {}
        self._left_behind: dict[str, str] = {}
        self._told: set[str] = set()
        self._warnings: list[str] = []
        self._growth = 0
        self._loss: MurError | None = None
        self._turn = asyncio.Lock()
        self._running: set[asyncio.Task[None]] = set()
        folder.on_write = self._written

    async def begin(self, owner: tuple[int, int] | None) -> None:
        """Gives the files to `owner`, and notes the state that changes are found against. No command may run yet."""
        first = owner_records(self._plan, owner) if owner else []
        lists = ((TRACK, self._writable), (COUNT, self._staying), (IGNORE, self._fixed | self._writable))
        requests = [record(tag, os.fsencode(name)) for tag, names in lists for name in names]
        await self._ask([*first, *requests, record(START)], self._refuse)

    def check(self) -> None:
        """Raises MurError if the storage was over its limit when it was last looked at."""
        if self._growth > self._max_bytes:
            message = f"the workdir has grown by {self._growth:,} bytes, over its limit of {self._max_bytes:,}"
            raise MurError("E-RUN-013", message, "raise capabilities.resources.workdir_max_bytes")

    def take_warnings(self) -> list[str]:
        """What did not cross since the last call. They name no path of the host, so a task's caller may be told."""
        warnings, self._warnings = self._warnings, []
        return warnings

    async def deliver(self) -> None:
        """Sends what the host has written since the last time."""
        if self._waiting:
            await self._in_turn(self._deliver)

    async def collect(self) -> None:
        """Makes the host's folders hold what the sandbox's do, and warns of what stays behind. Raises MurError."""
        with working(self._notify, "fetching the changed files"):
            await self._in_turn(self._pull)
        new = {name: why for name, why in self._left_behind.items() if name not in self._told}
        self._told, self._left_behind = self._told | new.keys(), {}
        if new:
            self._warn("left behind in the sandbox", new)

    async def watch(self, until_busy: Callable[[], Awaitable[None]]) -> None:
        """Pulls every few seconds, so that little is lost if this process is killed, or the engine is lost."""
        took = 0.0
        while True:
            await until_busy()
            await asyncio.sleep(max(PULL_SECONDS, REST_FACTOR * took))
            began = time.monotonic()
            await self._in_turn(self._pull)
            self.check()
            took = time.monotonic() - began

    async def _in_turn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """An answer has to be read to its end, so the work goes on even if its caller is cancelled."""

        async def run() -> None:
            async with self._turn:
                await work()

        task = asyncio.create_task(run())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # or asyncio would log it
        await asyncio.shield(task)

    async def _deliver(self) -> None:
        files, self._waiting = self._waiting, {}
        refused: dict[str, str] = {}

        def on_record(answer: Record) -> None:
            if answer.name in files:
                refused[answer.name] = str(answer.as_error("").strerror).lower()

        await self._ask((each for name, data in files.items() for each in file_records(name, data, 0o644)), on_record)
        if refused:
            self._warn("cannot write in the sandbox", refused)

    async def _pull(self) -> None:
        if self._waiting:
            await self._deliver()
        tree = host_tree(self._plan)
        with closing(ChangeWriter(tree, self._writable, self._fixed, self._waiting, self._room)) as writer:
            await self._ask([record(CHANGES, b"", b"%d" % self._room)], writer.add)
            await in_thread(writer.finish)
        self._growth = writer.growth
        if writer.failure:
            raise io_error(writer.failure, "store the sandbox's changes")
        self._left_behind |= writer.left_behind
        await self._ask([record(RECEIVED)], self._refuse)

    async def _ask(self, requests: Iterable[bytes], on_record: OnRecord) -> None:
        if self._loss:
            raise self._loss
        try:
            await self._keeper.ask(requests, on_record)
        except MurError as error:
            self._loss = error
            raise

    def _refuse(self, answer: Record) -> None:
        raise io_error(answer.as_error(""), f"prepare {host_path(self._plan, answer.name)} in the sandbox")

    def _written(self, name: str, data: bytes) -> None:
        self._waiting |= dict.fromkeys(self._plan.names_of(self._folder / name), data)

    def _warn(self, message: str, reasons: dict[str, str]) -> None:
        listed = name_list([f"{name.partition('/')[2]} ({why})" for name, why in reasons.items()])
        self._notify(Notice("warning", f"{message}: {listed}"))
        self._warnings.append(f"{message}: {listed}")
