"""Keeps the records of a server's sessions, and gives each caller its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.routing import BaseRoute

from murmur.serve.callers import Callers
from murmur.serve.metrics import Metrics
from murmur.serve.settings import Settings


class Records:
    def __init__(self) -> None:
        self.routes: list[BaseRoute] = []

    def begin(self, caller: str, capsule: str, folder: Path) -> None:
        """Is told when a session has got its caller."""

    def end(self, folder: Path) -> None:
        """Is told when that session has ended, and nothing reads its folder any more."""


@asynccontextmanager
async def open_records(settings: Settings, callers: Callers, metrics: Metrics) -> AsyncIterator[Records]:
    yield Records()
