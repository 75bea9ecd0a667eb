"""Sends the records of ended sessions to the bucket, and goes on trying while it is away."""

import asyncio
import logging
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NoReturn

from prometheus_client import CollectorRegistry, Counter, Gauge

from murmur.errors import MurError
from murmur.serve.logs import log, log_error, notifier
from murmur.serve.records import disk
from murmur.serve.records.bucket import Bucket, BucketError
from murmur.threads import in_thread
from murmur.workspace.retention import is_unsent, remove_session

AT_ONCE = 8
FIRST_PAUSE_SECONDS, LAST_PAUSE_SECONDS = 0.25, 30
DRAIN_SECONDS = 15


class Uploader:
    """The queue of records that wait for the bucket. It is only a copy: the sessions' folders say which ones wait."""

    def __init__(self, bucket: Bucket, sessions: Path, registry: CollectorRegistry, *, remove_sent: bool) -> None:
        self._bucket = bucket
        self._sessions = sessions
        self._remove_sent = remove_sent
        self._waiting: dict[Path, None] = {}  # in order
        self._in_use: set[Path] = set()
        self._has_work = asyncio.Event()
        waiting = Gauge("murmur_records_waiting", "Records that are not in the bucket yet.", registry=registry)
        waiting.set_function(lambda: len(self._waiting))
        self._sent = Counter("murmur_records_sent", "Records that went to the bucket.", registry=registry)
        self._failures = Counter("murmur_record_failures", "Attempts to send a record that failed.", registry=registry)

    def hold(self, session: Path) -> None:
        """Leaves a session alone until `add`. The server still reads its folder after its trace is closed."""
        self._in_use.add(session)

    def add(self, session: Path) -> None:
        self._in_use.discard(session)
        self._waiting[session] = None
        self._has_work.set()

    async def check_bucket(self) -> None:
        """Logs a wrong name or key at the start, and not only once a session has ended."""
        try:
            await self._bucket.session_ids("", "", 1)
        except BucketError as error:
            log_error(error)

    async def search(self) -> None:
        """Queues the records that a server has left in the folder. Raises MurError."""
        for session in await in_thread(lambda: disk.unsent_in(self._sessions)):
            if session not in self._in_use:
                self.add(session)

    async def keep_sending(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            await self._send_all(LAST_PAUSE_SECONDS)
            self._has_work.clear()

    async def drain(self) -> None:
        """Tries for a while to empty the queue, and logs what is left. `keep_sending` must have ended."""
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                await self._send_all(2)
        if left := [session.name for session in self._waiting]:
            hint = f"they wait in {self._sessions}, and the next server that starts there sends them"
            log("records were not sent", logging.ERROR, code="E-SRV-002", hint=hint, count=len(left), sessions=left)

    async def _send_all(self, longest_pause: float) -> None:
        pause = FIRST_PAUSE_SECONDS
        while batch := list(islice(self._waiting, AT_ONCE)):
            if any(await asyncio.gather(*map(self._try, batch))):
                pause = FIRST_PAUSE_SECONDS
            else:
                await asyncio.sleep(pause)
                pause = min(2 * pause, longest_pause)

    async def _try(self, session: Path) -> bool:
        """Sends one record. One that fails goes to the queue's end, so that it holds up no other."""
        try:
            await self._send(session)
        except MurError as error:
            self._failures.inc()
            log_error(error, session_id=session.name)
            self._waiting[session] = self._waiting.pop(session)
            # The fault of one folder is no reason to pause. The next search finds that folder again.
            if isinstance(error, BucketError):
                return False
        del self._waiting[session]
        return True

    async def _send(self, session: Path) -> None:
        if not is_unsent(session):
            return
        if (caller := disk.caller_of(session)) is None:
            raise MurError("E-IO-003", f"cannot read whose session {session} is", "its record stays on this disk")
        with await in_thread(lambda: disk.archive_of(session)) as archive:
            await self._bucket.put(caller, session.name, archive)
        disk.mark_sent(session)
        self._sent.inc()
        log("record sent", caller=caller, session_id=session.name)
        if self._remove_sent:
            await in_thread(lambda: remove_session(session, notifier(session_id=session.name)))
