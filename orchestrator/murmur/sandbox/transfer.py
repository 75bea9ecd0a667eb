"""The one way that files cross the channel: as records, to and from `murmur_sandbox.programs.files`."""

import asyncio
import errno
import inspect
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import closing
from itertools import chain
from pathlib import PurePosixPath

from murmur.engines.bootstrap import keeper_bundle
from murmur.engines.command import OutputBuffer
from murmur.engines.runtime import RuntimeClient
from murmur.errors import MurError
from murmur.sandbox.file_records import Record, take_records
from murmur.text import stderr_tail
from murmur_sandbox.programs.files import ERROR, FOLDER, SKIPPED, pack, record
from murmur_sandbox.programs.storage import END
from murmur_sandbox.protocol import Run

STALL_SECONDS = 60  # a command can stop the program that moves the files


async def put(
    runtime: RuntimeClient, path: str, records: Iterable[bytes] | AsyncIterable[bytes], *, user: str | None = None
) -> None:
    """Writes files at and below an absolute path. Raises OSError for the first that cannot be written."""

    def on_record(reply: Record) -> None:
        raise reply.as_error(path)

    await transfer(runtime, ["put", path], on_record, records, user=user)


async def put_tree(runtime: RuntimeClient, path: str, opened: int) -> None:
    """Copies a file or folder that the host has open, with nothing recorded. Raises OSError."""
    await put(runtime, path, (each for each in pack(opened) if not each.startswith(SKIPPED)))


async def overlay_tree(runtime: RuntimeClient, root: str, target: PurePosixPath, opened: int) -> None:
    """As `put_tree`, to a path below `root`. It replaces what is in its way, and follows no link there."""

    def on_record(reply: Record) -> None:
        raise reply.as_error(root)

    above = (record(FOLDER, os.fsencode(folder), b"755") for folder in reversed(target.parents[:-1]))
    own = (each for each in pack(opened, os.fsencode("/".join(target.parts))) if not each.startswith(SKIPPED))
    await transfer(runtime, ["overlay", root], on_record, chain(above, own))


async def put_exactly(
    runtime: RuntimeClient, records: AsyncIterable[bytes], on_error: Callable[[Record], object]
) -> None:
    """Writes a keeper's records, whose names are from `/` and whose files keep their times. An error stops nothing."""

    async def with_program() -> AsyncIterator[bytes]:
        yield keeper_bundle()
        async for each in records:
            yield each
        yield record(END)

    argv = [*runtime.program_command("boot"), "/"]
    await _exchange(runtime, argv, lambda reply: reply.tag == ERROR and on_error(reply), with_program(), None)


async def get(
    runtime: RuntimeClient, path: str, on_record: Callable[[Record], object], *, folders: bool, user: str | None = None
) -> None:
    """Reads what is at an absolute path. Raises OSError for the first file that cannot be read."""

    def checked(reply: Record) -> object:
        if reply.tag == ERROR:
            raise reply.as_error(path)
        return on_record(reply)

    await transfer(runtime, ["get" if folders else "get-file", path], checked, user=user)


async def transfer(
    runtime: RuntimeClient,
    arguments: list[str],
    on_record: Callable[[Record], object],
    records: Iterable[bytes] | AsyncIterable[bytes] = (),
    *,
    user: str | None = None,
) -> None:
    """Runs the program: sends it `records`, and passes on those that it answers with. Raises MurError if it fails.

    If `on_record` returns an awaitable, the transfer waits for that.
    """
    await _exchange(runtime, [*runtime.program_command("programs/files"), *arguments], on_record, records, user)


async def _exchange(
    runtime: RuntimeClient,
    argv: list[str],
    on_record: Callable[[Record], object],
    records: Iterable[bytes] | AsyncIterable[bytes],
    user: str | None,
) -> None:
    unread, stderr, loop = bytearray(), OutputBuffer(0, 4096), asyncio.get_running_loop()

    async def receive(data: bytes) -> None:
        stall.reschedule(loop.time() + STALL_SECONDS)
        unread.extend(data)
        for each in take_records(unread):
            if inspect.isawaitable(taking := on_record(each)):
                stall.reschedule(None)
                await taking
                stall.reschedule(loop.time() + STALL_SECONDS)

    async def send() -> AsyncIterator[bytes]:
        async for piece in pieces(records):
            stall.reschedule(loop.time() + STALL_SECONDS)
            yield piece
            stall.reschedule(None)  # the caller's own source may take as long as it likes
        stall.reschedule(loop.time() + STALL_SECONDS)

    run = Run(argv, runtime.environment, has_input=True, cwd="/", user=user)
    with closing(runtime.run(run)) as command:
        try:
            async with asyncio.timeout(STALL_SECONDS) as stall:
                await command.communicate(receive, stderr.write, send())
        except TimeoutError:
            if not stall.expired():
                raise
            raise MurError("E-IO-003", f"a file transfer stood still for {STALL_SECONDS} s") from None
    if command.exit_code or unread:
        said = stderr_tail(bytes(stderr).decode(errors="replace"))
        if user and f"cannot run as {user}: " in said:
            raise PermissionError(errno.EPERM, said.removeprefix(": "))
        raise MurError("E-IO-003", f"a file transfer was cut short, with exit code {command.exit_code}{said}")


async def pieces(source: Iterable[bytes] | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Either kind of iterable, as the kind that a command's stdin takes."""
    if isinstance(source, AsyncIterable):
        async for piece in source:
            yield piece
    else:
        for piece in source:
            yield piece
