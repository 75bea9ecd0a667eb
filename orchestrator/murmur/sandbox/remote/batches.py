"""Reads and writes files for a transfer on threads, so that the event loop goes on renewing and serving."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TypeVar

from murmur.sandbox.remote import wire
from murmur.threads import in_thread, wait_uninterrupted

T = TypeVar("T")


async def in_thread_uninterrupted(call: Callable[[], T]) -> T:
    """As `in_thread`, but a cancellation waits for the call, whose files the caller is about to close."""
    task = asyncio.create_task(in_thread(call))
    await wait_uninterrupted(task)
    return task.result()


async def in_batches(records: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Reads records on a thread, and joins them into pieces that each fill a request."""

    def gather() -> None:
        while len(batch) < wire.MAX_INPUT_BYTES and (each := next(records, None)):
            batch.extend(each)

    batch = bytearray()
    while True:
        await in_thread_uninterrupted(gather)
        if not batch:
            return
        yield bytes(batch[: wire.MAX_INPUT_BYTES])
        del batch[: wire.MAX_INPUT_BYTES]
