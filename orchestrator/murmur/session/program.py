"""A session with no model: one program, whose input, output and exit code pass straight through."""

import asyncio
import os
import select
import shlex
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from murmur.disk import write_all
from murmur.engines.channel import Stream
from murmur.engines.command import Command
from murmur.errors import MurError, io_error
from murmur.session.outcome import Outcome
from murmur.session.session import Session
from murmur.session.tasks import Task
from murmur.threads import in_thread
from murmur.trace.events import SessionStart
from murmur_sandbox.protocol import CHUNK, Resize, Run

STDIN, STDOUT, STDERR = 0, 1, 2


@dataclass(frozen=True)
class Terminal:
    kind: str  # TERM
    rows: int
    columns: int


class Program:
    def __init__(self, session: Session, argv: list[str], terminal: Terminal | None = None) -> None:
        self.exit_code: int | None = None
        self._session = session
        self._argv = argv
        self._terminal = terminal
        self._command: Command | None = None
        self._lost_output: MurError | None = None
        self._copied: Counter[int] = Counter()

    async def run(self) -> Outcome:
        return await self._session.run(SessionStart(), self._work)

    def signal(self, name: str) -> None:
        """Goes to the program. Before it has started, and after it has ended, this stops the session."""
        if self._command and not self._command.exited:
            self._command.signal(name)
        else:
            self._session.stop()

    def pause(self, paused: bool) -> None:
        if self._command:
            self._command.signal("SIGSTOP" if paused else "SIGCONT")

    def resize(self, rows: int, columns: int) -> None:
        if self._command:
            self._command.control.tell(Resize(rows, columns))

    async def _work(self) -> Outcome:
        session, line = self._session, shlex.join(self._argv)
        session.record.start_task(Task(line, "exec"))
        command = self._command = self._start()
        feeding = asyncio.create_task(_feed(command.control))
        copying = asyncio.gather(self._copy(command.stdout, STDOUT), self._copy(command.stderr, STDERR))
        try:
            await session.sandbox.wait_for(command)
            await copying
        finally:
            feeding.cancel()
            copying.cancel()
            await asyncio.gather(copying, return_exceptions=True)
            self._record(command, line)
        await session.check()
        await session.gate.settle()
        if self._lost_output:
            raise self._lost_output
        if command.exited and command.exited.timed_out:
            raise MurError("E-RUN-011", "the program ran past its deadline", "see capabilities.limits.deadline_seconds")
        self.exit_code = command.exit_code
        return Outcome("failed" if command.exit_code else "ok")

    def _start(self) -> Command:
        limits, terminal = self._session.capsule.manifest.capabilities.limits, self._terminal
        # The default is meant for a model's commands. A build or a shell takes as long as it takes.
        deadline = limits.deadline_seconds if "deadline_seconds" in limits.model_fields_set and not terminal else None
        environment = self._session.environment | ({"TERM": terminal.kind} if terminal else {})
        size = (terminal.rows, terminal.columns) if terminal else None
        merged = os.path.sameopenfile(STDOUT, STDERR)
        try:
            return self._session.sandbox.run(Run(self._argv, environment, deadline, None, size, merged))
        except ValueError as error:
            raise MurError("E-RUN-011", f"the command line is too long: {error}") from None

    async def _copy(self, stream: Stream, fd: int) -> None:
        try:
            while data := await stream.read():
                self._copied[fd] += len(data)
                await in_thread(partial(write_all, fd, data))
        except OSError as error:
            stream.close()  # the program gets a broken pipe, as it would with nothing in between
            if not isinstance(error, ConnectionError):
                self._lost_output = io_error(error, "write the program's output")

    def _record(self, command: Command, line: str) -> None:
        event = replace(command.event(line), stdout_bytes=self._copied[STDOUT], stderr_bytes=self._copied[STDERR])
        self._session.record.shell(event)


# These block in threads. Making the descriptors non-blocking would change them for the user's shell too.


async def _feed(stdin: Stream) -> None:
    with suppress(OSError):
        while data := await in_thread(_read_some):
            await stdin.write(data)
    stdin.write_eof()


def _read_some() -> bytes:
    while True:
        select.select([STDIN], [], [])  # in case they are non-blocking already
        if not _is_in_background():
            return os.read(STDIN, CHUNK)
        time.sleep(0.2)  # what is typed is for the shell, and reading it would get this job stopped


def _is_in_background() -> bool:
    try:
        return os.tcgetpgrp(STDIN) != os.getpgrp()
    except OSError:  # not our terminal
        return False
