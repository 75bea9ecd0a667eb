"""Joins a session to the export of its spans."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.session.layout import Layout
from murmur.trace.writer import Observer


@asynccontextmanager
async def exporting(capsule: Capsule, layout: Layout, notify: Notify) -> AsyncIterator[list[Observer]]:
    yield []
