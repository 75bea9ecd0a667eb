"""One command in a sandbox, as the host sees it."""

import asyncio
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from murmur.engines.channel import Channel, Stream
from murmur.engines.contract import SeesMemoryKills
from murmur.errors import MurError
from murmur.secrets import Secrets
from murmur.text import shorten
from murmur.trace.events import Shell
from murmur_sandbox.protocol import Exited, Resize, Run, Signal, Started

LATE_SECONDS = 15  # past a deadline and its grace, a runtime that has said nothing is starved or subverted
KILLED = 137

M = TypeVar("M")
Writer = Callable[[bytes], Awaitable[object]]


class OutputBuffer:
    """Keeps the first `head` and the last `tail` bytes that are written to it."""

    def __init__(self, head: int, tail: int) -> None:
        self.head = bytearray()
        self.tail = bytearray()
        self.written = 0
        self._sizes = head, tail

    @classmethod
    def of_both_ends(cls, cap: int) -> "OutputBuffer":
        return cls(cap - cap // 2, cap // 2)

    def __bytes__(self) -> bytes:
        return b"".join((self.head, self.tail))

    @property
    def kept(self) -> int:
        return len(self.head) + len(self.tail)

    def text(self, secrets: Secrets, size: int = 0) -> str:
        """What it holds, masked, with a note where its middle was cut. `size` is the output's, if it came cut."""
        if (lost := max(size, self.written) - self.kept) <= 0:
            return secrets.mask(bytes(self).decode(errors="replace"))
        head, tail = self.head.decode(errors="replace"), self.tail.decode(errors="replace")
        return f"\n[murmur] {lost:,} bytes were cut here.\n".join(secrets.mask_around_cut(head, tail))

    async def write(self, data: bytes) -> None:
        head, tail = self._sizes
        room = head - len(self.head)
        self.written += len(data)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[: max(len(self.tail) - tail, 0)]


class Command:
    """A program that has been started in a sandbox. Close it when it has ended, or to kill it.

    What is known of it can be read at any time, also after a wait has failed or was cancelled.
    """

    def __init__(
        self,
        channel: Channel,
        run: Run,
        until_lost: Callable[[], Awaitable[NoReturn]],
        observer: SeesMemoryKills | None = None,
    ) -> None:
        """`until_lost` raises the reason why the channel has closed. Raises ValueError if `run` is too large.

        With an `observer`, that says whether there was a memory kill, in place of the runtime.
        """
        self.binary = run.argv[0]
        self.exited: Exited | None = None
        self.on_exit: Callable[[], object] = lambda: None
        self.on_close: Callable[[], object] = lambda: None
        self._run = run
        self._channel = channel
        self._until_lost = until_lost
        self._observer = observer
        self._started, self._started_at = time.monotonic(), time.time()
        self._ended: float | None = None
        self._has_started = self._is_closed = False
        self.stdin = channel.open()  # it also carries the command's messages
        self.stdout = channel.open()
        self.stderr = channel.open()
        try:
            self.stdin.tell(run)
        except ValueError:
            self.close()
            raise

    @property
    def exit_code(self) -> int:
        return self.exited.code if self.exited else KILLED

    @property
    def timed_out(self) -> bool:
        return bool(self.exited and self.exited.timed_out)

    @property
    def sizes(self) -> tuple[int, int]:
        """How many bytes it wrote to stdout and to stderr, with those that its cap left out."""
        reported = (self.exited.stdout_bytes, self.exited.stderr_bytes) if self.exited else (0, 0)
        return max(reported[0], self.stdout.received), max(reported[1], self.stderr.received)

    async def communicate(self, stdout: Writer, stderr: Writer, stdin: AsyncIterable[bytes] | None = None) -> None:
        """Feeds it `stdin` and passes on its output, until it has exited and both outputs have ended.

        Raises what those three raise, and MurError if the sandbox is lost.
        """
        if not stdin:
            await self._follow(self._hear_start)
            # All that a quick command has to say arrives at once, and then nothing needs a task of its own.
            if self.stdin.has_message and self.stdout.is_complete and self.stderr.is_complete:
                await self._follow(self._hear_exit)
                await self._copy(self.stdout, stdout)
                await self._copy(self.stderr, stderr)
                return
        steps = (self._follow(self._hear_exit), self._copy(self.stdout, stdout), self._copy(self.stderr, stderr))
        needed = {asyncio.create_task(step) for step in steps}
        tasks = needed | ({asyncio.create_task(self._feed(stdin))} if stdin else set())
        pending = tasks
        try:
            while pending & needed:
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # or asyncio would log a second failure

    def signal(self, name: str) -> None:
        """Signals its process group. SIGKILL goes to all that it has started."""
        self.stdin.tell(Signal(name))

    def resize(self, rows: int, columns: int) -> None:
        self.stdin.tell(Resize(rows, columns))

    def event(self, line: str) -> Shell:
        """Describes it for the trace. `line` is the command as its author wrote it."""
        sizes = self.sizes
        return Shell(
            binary=self.binary,
            command=line,
            user=self._run.user,
            exit_code=self.exit_code,
            stdout_bytes=sizes[0],
            stderr_bytes=sizes[1],
            duration_ms=round(((self._ended or time.monotonic()) - self._started) * 1000),
            timed_out=self.timed_out,
            oom_killed=bool(self.exited and self.exited.oom_killed),
            truncated=self._run.cap is not None and max(sizes) > self._run.cap,
        )

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._ended = self._ended or time.monotonic()
        if not self.exited:
            self.signal("SIGKILL")
        takes_input = self._run.has_input or self._run.terminal
        for stream in (self.stdin, self.stdout, self.stderr):
            is_in_use = takes_input if stream is self.stdin else not stream.at_eof
            (stream.close if is_in_use else stream.abandon)()  # a frame would wake the runtime for nothing
        self.on_close()

    async def _hear_start(self) -> None:
        self.binary = shorten((await self._expect(Started)).binary, 4096)
        self._has_started = True

    async def _hear_exit(self) -> None:
        if not self._has_started:
            await self._hear_start()
        self.exited = await self._expect(Exited)
        self._ended = time.monotonic()
        if self._observer and await self._observer.had_memory_kill(self._started_at):
            self.exited = self.exited._replace(oom_killed=True)
        self.on_exit()

    async def _expect(self, kind: type[M]) -> M:
        if self.stdin.has_message or not self._run.deadline:
            return await self.stdin.expect(kind)
        async with asyncio.timeout(self._run.deadline + LATE_SECONDS):
            return await self.stdin.expect(kind)

    async def _follow(self, hear: Callable[[], Awaitable[None]]) -> None:
        """Waits for news of the command. Raises MurError if the sandbox is lost or silent."""
        try:
            await hear()
        except TimeoutError:
            hint = "a command may have starved it; see capabilities.resources"
            raise MurError("E-RUN-011", "the sandbox stopped answering", hint) from None
        except ConnectionError:
            if self._is_closed:
                return
            if self._channel.is_open:
                self._channel.fail("no result for a command")
            await self._until_lost()

    async def _copy(self, stream: Stream, write: Writer) -> None:
        while data := await self._read(stream):
            await write(data)

    async def _read(self, stream: Stream) -> bytes:
        """Nothing at the stream's end. An honest runtime ends it as soon as the command has exited."""
        if stream.is_complete:
            return await stream.read()
        had_exited = False
        while not had_exited:
            had_exited = self.exited is not None
            try:
                async with asyncio.timeout(LATE_SECONDS):
                    return await stream.read()
            except TimeoutError:
                continue
            except ConnectionError:
                break
        return b""

    async def _feed(self, pieces: AsyncIterable[bytes]) -> None:
        async for piece in pieces:
            try:
                await self.stdin.write(piece)
            except ConnectionError:  # a program need not read its input
                return
        with suppress(ConnectionError):
            self.stdin.write_eof()
