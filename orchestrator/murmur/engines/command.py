"""One command in a sandbox, as the host sees it."""

import asyncio
import time
from dataclasses import dataclass

from murmur.engines.channel import Channel
from murmur.errors import MurError
from murmur.text import shorten
from murmur.trace.events import Shell
from murmur_sandbox.protocol import Exited, Run, Signal, Started

LATE_SECONDS = 15  # past a deadline and its grace, a runtime that has said nothing is starved or subverted
KILLED = 137


@dataclass(frozen=True)
class Output:
    """One capped output: all of it, or its two ends."""

    head: bytes
    tail: bytes
    total: int

    @property
    def omitted(self) -> int:
        return self.total - len(self.head) - len(self.tail)


class Command:
    """What is known of it can be read at any time, also after `wait` failed or was cancelled."""

    def __init__(self, channel: Channel, run: Run) -> None:
        self.binary = run.argv[0]
        self.exited: Exited | None = None
        self._run = run
        self._channel = channel
        self._started = time.monotonic()
        self._ended: float | None = None
        self.control = channel.open()  # its data is the command's stdin
        self.stdout = channel.open()
        self.stderr = channel.open()
        try:
            self.control.tell(run)
        except ValueError:
            self.close()
            raise

    @property
    def exit_code(self) -> int:
        return self.exited.code if self.exited else KILLED

    @property
    def duration_ms(self) -> int:
        return round(((self._ended or time.monotonic()) - self._started) * 1000)

    async def wait(self) -> None:
        """Raises ConnectionError if the sandbox is lost."""
        try:
            async with asyncio.timeout(self._run.deadline and self._run.deadline + LATE_SECONDS):
                self.binary = shorten((await self.control.expect(Started)).binary, 4096)
                self.exited = await self.control.expect(Exited)
        except TimeoutError:
            hint = "a command may have starved it; see capabilities.resources"
            raise MurError("E-RUN-011", "the sandbox stopped answering", hint) from None
        except ConnectionError:
            if self._channel.is_open:
                self._channel.fail("no result for a command")
            raise
        finally:
            self._ended = time.monotonic()

    def signal(self, name: str) -> None:
        """To its process group; SIGKILL, to its whole session."""
        self.control.tell(Signal(name))

    def event(self, line: str) -> Shell:
        """Its record, but for what is known of its output."""
        return Shell(
            binary=self.binary,
            command=line,
            exit_code=self.exit_code,
            duration_ms=self.duration_ms,
            timed_out=bool(self.exited and self.exited.timed_out),
            oom_killed=bool(self.exited and self.exited.oom_killed),
        )

    def outputs(self) -> tuple[Output, Output]:
        """Its stdout and stderr. Only for a command that has a cap."""
        totals = (self.exited.stdout_bytes, self.exited.stderr_bytes) if self.exited else (0, 0)
        return self._cut(bytes(self.stdout.unread), totals[0]), self._cut(bytes(self.stderr.unread), totals[1])

    def close(self) -> None:
        for stream in (self.control, self.stdout, self.stderr):
            if self._run.cap is None:
                stream.close()
            else:
                stream.abandon()  # the runtime holds nothing for it, so it need not be woken

    def _cut(self, data: bytes, total: int) -> Output:
        cap, total = self._run.cap or 0, max(total, len(data))
        if total <= cap:
            return Output(data, b"", total)
        return Output(data[: cap // 2], data[cap // 2 :][-(cap // 2) :], total)
