"""A client's end of the calls that it makes in one sandbox: their input, their output and their results."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, TypeVar

from murmur.engines.command import Writer
from murmur.errors import MurError
from murmur.sandbox.arguments import Pieces
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.file_records import Record, take_records
from murmur.sandbox.remote import wire
from murmur.sandbox.remote.batches import in_thread_uninterrupted
from murmur.sandbox.remote.connection import Connection, Query
from murmur.sandbox.remote.record import TraceCopy
from murmur.sandbox.transfer import pieces
from murmur.threads import together, wait_uninterrupted
from murmur.trace.recorder import ExitStatus

PIECES_AT_ONCE = 16  # of input on their way to one sandbox: fewer than its server holds
ABANDON_SECONDS = 2  # to tell the server that a call is given up. In the end it finds that out by itself

T = TypeVar("T")
Traced = TypeVar("Traced", bound=wire.Traced)
Stream = Literal["stdout", "stderr"]


class Link:
    """Sends the requests for one sandbox on a server, and keeps the copy of its trace up to date."""

    def __init__(self, connection: Connection, sandbox_id: str) -> None:
        self.connection = connection
        self.sandbox_id = sandbox_id
        self.path = f"/{sandbox_id}"
        self.trace: TraceCopy | None = None
        self.open_calls: dict[str, Call] = {}
        self.exit_status: ExitStatus | None = None
        self.sending = asyncio.Semaphore(PIECES_AT_ONCE)
        self._supervised: set[asyncio.Task[Any]] = set()

    async def ask(
        self, kind: type[Traced], method: str, path: str, body: wire.Body | None = None, **query: float
    ) -> Traced:
        """Sends a request for this sandbox. When it returns, the trace's copy has all that led to the answer."""
        asked: Query = {**query, "trace": self.trace.size} if self.trace else query
        answer = await self.connection.ask(kind, method, self.path + path, body, asked)
        if self.trace and answer.trace:
            self.trace.add(answer.trace.offset, answer.trace.data)
            while (offset := self.trace.size) < answer.trace.size:
                more = await self.connection.send("GET", f"{self.path}/trace", query={"offset": offset})
                if not more.body:
                    raise self.connection.protocol_error("only a part of the trace")
                self.trace.add(offset, more.body)
        return answer

    @asynccontextmanager
    async def calling(self, request: wire.AnyCall) -> AsyncIterator["Call"]:
        """Starts a call, and cancels it on the server if it is left before its end."""
        call = Call(self)
        try:
            await call.start(request)
            yield call
        finally:
            await call.close()

    async def run(
        self, request: wire.AnyCall, stdin: Pieces | None = None, out: Writer | None = None, err: Writer | None = None
    ) -> wire.CallState:
        """Makes a call to its end. Raises the MurError or the OSError with which it failed."""
        if isinstance(stdin, list):
            request, stdin = request.model_copy(update={"input": b"".join(stdin)}), None
        elif stdin:
            request = request.model_copy(update={"input": None})
        async with self.calling(request) as call:
            return await call.finish(stdin, out, err)

    async def start_in_background(self, request: wire.Spawn | wire.Connect) -> "Call":
        """Starts a call that the caller is to close. Raises the error with which it failed to start."""
        call = Call(self)
        try:
            await call.start(request)
            call.check()
        except BaseException:
            await call.close()
            raise
        return call

    async def supervise(self, work: Coroutine[Any, Any, T]) -> T:
        """Does the work in a task of its own. If the sandbox ends, cancels that and raises SandboxEndedError."""
        if self.exit_status:
            work.close()
            raise SandboxEndedError(self.exit_status)
        caller = asyncio.current_task()
        assert caller
        cancellations = caller.cancelling()
        try:
            return await self.begin(work)
        except asyncio.CancelledError:
            if self.exit_status and caller.cancelling() == cancellations:
                raise SandboxEndedError(self.exit_status) from None
            raise

    def begin(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts work that `end` cancels."""
        task = asyncio.create_task(work)
        self._supervised.add(task)
        task.add_done_callback(self._supervised.discard)
        return task

    async def end(self, why: ExitStatus) -> None:
        """Refuses more work, and returns when all that was under way has been cancelled."""
        self.exit_status = self.exit_status or why
        while self._supervised:
            for task in self._supervised:
                task.cancel()
            await asyncio.wait(self._supervised)


class Call:
    """One call. Its reads and writes go by offsets, so one that is sent twice loses and repeats nothing."""

    state: wire.CallState  # once it has started

    def __init__(self, link: Link) -> None:
        self.id = os.urandom(12).hex()
        self.is_background = False
        self._link, self._path = link, f"/calls/{self.id}"
        self._is_forgotten = False  # by the server, which keeps nothing of a call once it has given all of it
        self._read: dict[Stream, int] = {"stdout": 0, "stderr": 0}
        self._ended: set[Stream] = set()
        self._written: int | None = 0  # None after a write was cancelled
        self._piece_bytes = wire.MAX_INPUT_BYTES
        self._writing = asyncio.Lock()

    async def start(self, request: wire.AnyCall) -> None:
        self.is_background = isinstance(request, wire.Spawn | wire.Connect)
        self._link.open_calls[self.id] = self
        self._note(await self._link.ask(wire.CallState, "POST", "/calls", request.model_copy(update={"id": self.id})))

    async def update(self) -> None:
        """Waits for news of it, for a while."""
        self._note(await self._link.ask(wire.CallState, "GET", self._path))

    async def finish(self, stdin: Pieces | None, out: Writer | None, err: Writer | None) -> wire.CallState:
        """Feeds it and passes on its output, until it is done. Raises the error with which it failed."""
        following = asyncio.create_task(self._follow({"stdout": out, "stderr": err}))
        tasks = [following, *([asyncio.create_task(self._feed(stdin))] if stdin else ())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not following.done():
                tasks[1].result()
            await following
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # or asyncio would log a second failure
        self.check()
        return self.state

    async def receive_records(self, on_record: Callable[[Record], object]) -> None:
        """Passes on the records of its output. `on_record` may block, and has returned when this does."""

        def pass_on() -> None:
            for each in take_records(unread):
                on_record(each)

        async def write(data: bytes) -> None:
            unread.extend(data)
            await in_thread_uninterrupted(pass_on)

        unread = bytearray()
        await self.finish(None, write, None)
        if unread:
            raise self._link.connection.protocol_error("only a part of a record")

    def check(self) -> None:
        if self.state.error:
            raise self.state.error.as_error()

    def has_ended(self, stream: Stream) -> bool:
        return stream in self._ended

    async def read(self, stream: Stream) -> bytes:
        """Returns the next bytes of an output, or none at its end."""
        while stream not in self._ended:
            path, query = f"{self._link.path}{self._path}/output/{stream}", {"offset": self._read[stream]}
            data, is_end = await self._link.connection.send("GET", path, query=query)
            self._read[stream] += len(data)
            if is_end:
                self._ended.add(stream)
            if data:
                return data
        return b""

    async def copy(self, stream: Stream, write: Writer) -> None:
        while data := await self.read(stream):
            await write(data)

    async def write(self, data: bytes, *, end: bool = False) -> None:
        """Waits while the call is behind. Raises BrokenPipeError once it takes no more."""
        async with self._writing:
            start = await self._send(0, b"", wait=0) if self._written is None else self._written
            sent = 0
            while sent < len(data) or (end and not data):
                piece = data[sent : sent + self._piece_bytes]
                async with self._link.sending:
                    reached = await self._send(start + sent, piece, wait=1, end=end and sent + len(piece) == len(data))
                if not data:
                    return
                if (taken := reached - start - sent) <= 0:
                    await self._send(reached, b"", wait=wire.MAX_WAIT_SECONDS)
                    continue
                self._piece_bytes = taken if taken < len(piece) else min(2 * self._piece_bytes, wire.MAX_INPUT_BYTES)
                sent += taken

    async def signal(self, name: str) -> None:
        if not self._is_forgotten:
            await self._link.ask(wire.Traced, "POST", f"{self._path}/signal", wire.Signal(signal=name))

    async def close(self) -> None:
        """Cancels it if it still runs. It returns only once the server has heard that, or has not answered."""
        link = self._link
        if not link.exit_status and not self._is_forgotten:  # whoever ends the link sees to the calls that are left
            self._is_forgotten = True
            await wait_uninterrupted(link.begin(self._abandon("DELETE", "")))
        if self._is_forgotten:
            link.open_calls.pop(self.id, None)

    async def release(self) -> None:
        """Lets a background command run on, with nobody to follow it. Any other call is cancelled."""
        await self._abandon("POST", "/release")

    async def _abandon(self, method: str, path: str) -> None:
        with suppress(MurError, TimeoutError):
            async with asyncio.timeout(ABANDON_SECONDS):
                await self._link.ask(wire.Traced, method, self._path + path)

    def _note(self, state: wire.CallState) -> None:
        self.state = state
        self._is_forgotten |= state.stdout is not None and not self.is_background

    async def _send(self, offset: int, piece: bytes, *, wait: int, end: bool = False) -> int:
        """Returns how far the input has come."""
        if self._is_forgotten:
            raise BrokenPipeError
        path, query = f"{self._link.path}{self._path}/input", {"offset": offset, "end": int(end), "wait": wait}
        self._written = None
        state = await self._link.connection.ask(wire.InputState, "POST", path, piece, query)
        self._written = state.offset
        if state.is_closed and state.offset < offset + len(piece):
            raise BrokenPipeError
        return state.offset

    async def _feed(self, source: Pieces) -> None:
        async for piece in pieces(source):
            try:
                await self.write(piece)
            except BrokenPipeError:  # a program need not read its input
                return
        with suppress(BrokenPipeError):
            await self.write(b"", end=True)

    async def _follow(self, writers: dict[Stream, Writer | None]) -> None:
        while not self.state.done and not self.state.has_output:
            await self.update()
        if not self.state.has_output:
            for stream, write in writers.items():
                if write and (data := getattr(self.state, stream)):
                    await write(data)
            return
        await together(*(self.copy(stream, write) for stream, write in writers.items() if write))
        while not self.state.done:
            await self.update()
