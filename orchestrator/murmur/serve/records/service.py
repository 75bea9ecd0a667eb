"""Keeps the records of a server's sessions, and gives each caller its own."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.routing import BaseRoute

from murmur.serve.callers import Callers
from murmur.serve.logs import log
from murmur.serve.metrics import Metrics
from murmur.serve.periodic import repeat
from murmur.serve.records import disk
from murmur.serve.records.routes import RecordRoutes
from murmur.serve.settings import Settings
from murmur.threads import in_thread

if TYPE_CHECKING:
    from murmur.serve.records.uploader import Uploader

SEARCH_SECONDS = 60  # between looks for what a killed replica has left in a shared folder


class Records:
    """What a server tells of its sessions, so that their records reach the bucket and their callers."""

    def __init__(self, routes: list[BaseRoute], uploader: "Uploader | None") -> None:
        self.routes = routes
        self._uploader = uploader

    def begin(self, caller: str, capsule: str, folder: Path) -> None:
        """Is told when a session has got its caller. Raises MurError if that cannot be written down."""
        if self._uploader:
            self._uploader.hold(folder)
        disk.set_caller(folder, caller, capsule, unsent=self._uploader is not None)

    def end(self, folder: Path) -> None:
        """Is told when that session has ended, and nothing reads its folder any more."""
        if self._uploader:
            self._uploader.add(folder)


@asynccontextmanager
async def open_records(settings: Settings, callers: Callers, metrics: Metrics) -> AsyncIterator[Records]:
    """Sends records while it is open, and on exit those that still wait. A bucket that is away does not stop it."""
    sessions = settings.sessions.resolve()
    if not settings.bucket:
        if unsent := await in_thread(lambda: disk.unsent_in(sessions)):
            hint = "trace.retain keeps them until a server with --bucket has sent them"
            log("records wait for a bucket, and there is none", logging.WARNING, hint=hint, count=len(unsent))
        yield Records(RecordRoutes(sessions, None, callers).routes, None)
        return

    from murmur.serve.records.bucket import Bucket  # a server with no bucket need not load its library
    from murmur.serve.records.uploader import Uploader

    bucket = Bucket(settings.bucket)
    uploader = Uploader(bucket, sessions, metrics.registry, remove_sent=settings.remove_sent)
    await uploader.search()
    tasks = [
        asyncio.create_task(each)
        for each in (uploader.check_bucket(), repeat(uploader.search, SEARCH_SECONDS), uploader.keep_sending())
    ]
    try:
        yield Records(RecordRoutes(sessions, bucket, callers).routes, uploader)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await uploader.drain()
