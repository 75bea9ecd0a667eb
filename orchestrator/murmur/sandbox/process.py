"""A command of the Python API: its result once it has ended, or its streams while it runs."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self

from murmur.engines.command import KILLED, Command, Writer
from murmur.errors import MurError
from murmur.sandbox.arguments import to_bytes, to_signal_name

MAX_IN_TRANSIT = 16 << 20  # more than a pipe and the channel hold of an output when its command exits

Supervise = Callable[[Coroutine[Any, Any, None]], Awaitable[None]]


class RunningCommand(Protocol):
    """A command in the background, here or on a server. Once its sandbox has ended, its calls raise MurError."""

    @property
    def exit_code(self) -> int | None:
        """None until it is known to have exited."""

    @property
    def timed_out(self) -> bool: ...

    async def follow(self, stdout: Writer, stderr: Writer, on_exit: Callable[[], object]) -> None:
        """Passes on its output, until it has exited and both outputs have ended. Call it once, and at once."""

    async def write(self, data: bytes) -> None:
        """Raises ConnectionError once it takes no more input."""

    async def end_input(self) -> None: ...

    async def signal(self, name: str) -> None: ...


class LocalCommand:
    """The `RunningCommand` of a sandbox that this process runs."""

    def __init__(self, command: Command, supervise: Supervise) -> None:
        self._command = command
        self._supervise = supervise

    @property
    def exit_code(self) -> int | None:
        return self._command.exit_code if self._command.exited else None

    @property
    def timed_out(self) -> bool:
        return self._command.timed_out

    async def follow(self, stdout: Writer, stderr: Writer, on_exit: Callable[[], object]) -> None:
        self._command.on_exit = on_exit
        with closing(self._command):
            await self._supervise(self._command.communicate(stdout, stderr))

    async def write(self, data: bytes) -> None:
        await self._supervise(self._command.stdin.write(data))

    async def end_input(self) -> None:
        self._command.stdin.write_eof()

    async def signal(self, name: str) -> None:
        async def send() -> None:
            self._command.signal(name)

        await self._supervise(send())


@dataclass(frozen=True)
class ExecResult:
    """How a command ended, and what it wrote."""

    exit_code: int  # 128 + n after signal n; 127 for a program that is not found
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    timed_out: bool = False
    truncated: bool = False  # an output was over `max_output`, so its middle is left out
    denied: list[str] = field(default_factory=list)  # each host:port that the policy refused while it ran
    oom_killed: bool = False  # the sandbox ran out of memory while it ran, and a process was killed

    @cached_property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @cached_property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def __repr__(self) -> str:
        flags = {name: getattr(self, name) for name in ("timed_out", "truncated", "denied", "oom_killed")}
        rest = "".join(f", {name}={value!r}" for name, value in flags.items() if value)
        return f"ExecResult(exit_code={self.exit_code}, stdout={self.stdout!r:.400}, stderr={self.stderr!r:.400}{rest})"


class AsyncReader:
    """One output of a running command. Iterate over it for lines.

    It holds up to the process's `max_output` of unread bytes. Past that, a reader that has been used makes the command
    wait. One that never has drops its oldest bytes and sets `truncated`, so a server whose log nobody reads runs on.
    """

    def __init__(self, limit: int) -> None:
        self.truncated = False
        self._limit = limit
        self._unread = bytearray()
        self._is_used = False
        self._has_exited = False
        self._has_ended = False
        self._failure: BaseException | None = None
        self._changed = asyncio.Event()

    async def read(self, size: int = -1) -> bytes:
        """Up to `size` bytes as soon as there are some, or by default all until the end. At the end it is empty."""
        if size < 0:
            parts = []
            while part := await self.read(self._limit):
                parts.append(part)
            return b"".join(parts)
        await self._until(lambda: self._unread or not size)
        return self._take(size)

    async def readline(self) -> bytes:
        """The next line, with its newline. One that is longer than `max_output` comes in pieces."""
        await self._until(lambda: b"\n" in self._unread or len(self._unread) >= self._limit)
        return self._take(self._unread.find(b"\n") + 1 or len(self._unread))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    async def _write(self, data: bytes) -> None:
        self._unread += data
        self._changed.set()
        while len(self._unread) > self._limit and self._is_used and not self._has_exited:
            self._changed.clear()
            await self._changed.wait()
        excess = len(self._unread) - self._limit - (MAX_IN_TRANSIT if self._is_used else 0)
        if excess > 0:
            del self._unread[:excess]
            self.truncated = True

    def _take_the_rest(self) -> None:
        """The command has exited, so there is nothing left to hold back, and `wait` must not wait for a read."""
        self._has_exited = True
        self._changed.set()

    def _end(self, failure: BaseException | None) -> None:
        self._has_ended, self._failure = True, failure
        self._changed.set()

    async def _until(self, ready: Callable[[], object]) -> None:
        self._is_used = True
        while not ready() and not self._has_ended:
            self._changed.clear()
            await self._changed.wait()
        if self._failure and not self._unread:
            raise self._failure

    def _take(self, size: int) -> bytes:
        data = bytes(self._unread[:size])
        del self._unread[:size]
        self._changed.set()
        return data


class AsyncWriter:
    """The stdin of a running command."""

    def __init__(self, command: RunningCommand) -> None:
        self._command = command
        self._is_closed = False

    async def write(self, data: str | bytes) -> None:
        """Waits while the command is behind. Raises BrokenPipeError once it takes no more."""
        data = to_bytes(data, "data")
        try:
            if self._is_closed:
                raise BrokenPipeError
            await self._command.write(data)
        except ConnectionError:
            raise BrokenPipeError("the command has ended, or its stdin is closed") from None

    async def flush(self) -> None:
        """Does nothing, since no write is buffered. It is here for code that was written for a file."""

    async def close(self) -> None:
        """Tells the command that its input has ended."""
        self._is_closed = True
        await self._command.end_input()


class AsyncProcess:
    """A command that runs in the background, as `AsyncSandbox.spawn` gives it. It is killed when the sandbox closes."""

    def __init__(self, command: RunningCommand, max_output: int) -> None:
        self.stdin = AsyncWriter(command)
        self.stdout = AsyncReader(max_output)
        self.stderr = AsyncReader(max_output)
        self._command = command
        self._failure: MurError | None = None
        self._following = asyncio.create_task(self._follow())

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        code = self._command.exit_code
        return KILLED if code is None and self._following.done() else code

    @property
    def timed_out(self) -> bool:
        return self._command.timed_out

    async def wait(self, timeout: float | None = None) -> int:
        """Returns the exit code. After `timeout` seconds it raises TimeoutError, and the command runs on."""
        if not self._following.done() and not (await asyncio.wait([self._following], timeout=timeout))[0]:
            raise TimeoutError(f"the command is still running after {timeout:g} s")
        if self._failure:
            raise self._failure
        assert self.exit_code is not None
        return self.exit_code

    async def signal(self, sig: int | str = "SIGTERM") -> None:
        """Signals the command's process group. Nothing happens if it has ended."""
        await self._command.signal(to_signal_name(sig))

    async def kill(self) -> None:
        """Kills the command, and all that it has started."""
        await self.signal("SIGKILL")

    def _on_exit(self) -> None:
        self.stdout._take_the_rest()
        self.stderr._take_the_rest()

    async def _follow(self) -> None:
        try:
            await self._command.follow(self.stdout._write, self.stderr._write, self._on_exit)
        except MurError as error:
            self._failure = error
        finally:
            self.stdout._end(self._failure)
            self.stderr._end(self._failure)
