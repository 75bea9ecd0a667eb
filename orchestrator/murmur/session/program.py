"""A session with no model: one program, whose input, output and exit code pass straight through."""

import os
import shlex
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from murmur.agent.contract import TaskContext
from murmur.disk import write_all
from murmur.engines.channel import Stream
from murmur.engines.command import Command, OutputBuffer
from murmur.errors import MurError, io_error
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.credentials import likely_credentials
from murmur.sandbox.limit_notes import limit_notes
from murmur.sandbox.recorded import RecordedSandbox
from murmur.session.control.server import ControlServer
from murmur.session.stdio import STDERR, STDIN, STDOUT, read_stdin
from murmur.session.task_environment import SandboxEnvironment
from murmur.session.worker import TaskWorker
from murmur.tasks.outcome import Outcome
from murmur.tasks.queue import TaskQueue
from murmur.tasks.store import TaskStore
from murmur.tasks.task import Task
from murmur.threads import in_thread
from murmur.trace.events import SessionStart, Shell
from murmur.trace.recorder import ExitStatus
from murmur_sandbox.protocol import Run

TAIL_BYTES = 8 << 10  # of the output, in which the sign of a limit is looked for
MAX_STORED_BYTES = 1 << 20  # of stdout, and again of stderr, under `capture: content`


@dataclass(frozen=True)
class Terminal:
    """The type and size of the terminal that a program is given."""

    variables: Mapping[str, str]  # TERM
    rows: int
    columns: int
    taken_over: Callable[[], AbstractContextManager[None]]  # while the program runs, every key is to reach it


class Program:
    """The `Agent` of `mur exec` and `mur shell`: one program, joined to this process's standard streams."""

    def __init__(
        self, sandbox: RecordedSandbox, argv: list[str], variables: Mapping[str, str], terminal: Terminal | None
    ) -> None:
        self.exit_code: int | None = None
        self.limit_notes: list[str] = []  # if it failed
        self.watch: Callable[[int, bytes], None] = lambda fd, data: None  # is shown all that passes, either way
        self.sandbox = sandbox
        self._argv = argv
        self._variables = variables
        self._last_output = OutputBuffer(0, TAIL_BYTES)
        is_stored = sandbox.recorder.capture == "content"
        self._stored = {fd: OutputBuffer.of_both_ends(MAX_STORED_BYTES) for fd in (STDOUT, STDERR) if is_stored}
        self.terminal = terminal
        self._deadline = None if terminal else sandbox.capsule.manifest.capabilities.limits.written_deadline
        self._command: Command | None = None
        self._lost_output: MurError | None = None
        self._has_terminal = threading.Event()
        self._has_terminal.set()

    async def run_session(self) -> ExitStatus:
        """Runs the program as a session's only task. Returns when the trace is closed and the sandbox is gone."""
        sandbox, queue = self.sandbox, TaskQueue(TaskStore(None))
        worker = TaskWorker(queue, self, sandbox.recorder, SandboxEnvironment(sandbox))
        queue.add(Task(self._masked(shlex.join(self._argv), self._variables), "exec"))

        async def work() -> Outcome:
            return await worker.run_task(await queue.take())

        async with ControlServer(sandbox) as control:
            control.open()
            with suppress(SandboxEndedError):
                async with sandbox.running(self._describe(), worker.record_unfinished, self._variables):
                    sandbox.exit_status = await sandbox.supervise(self._serve(work))
        return sandbox.exit_status

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        with closing(self._start(self._argv, {}, task, context)) as command:
            await self._communicate(command)
        return await self._outcome(command)

    async def on_task_end(self, task: Task, context: TaskContext, outcome: Outcome) -> None:
        """Does nothing: a program has no hooks to tell."""

    def signal(self, name: str) -> None:
        """Signals the program. Before it has started, and after it has ended, this stops the session."""
        if self._command and not self._command.exited:
            self._command.signal(name)
        else:
            self.sandbox.stop()

    def pause(self, paused: bool) -> None:
        if self._command:
            self._command.signal("SIGSTOP" if paused else "SIGCONT")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps the program off the user's terminal meanwhile: it gets no keys, and its output waits."""
        self._has_terminal.clear()
        try:
            yield
        finally:
            self._has_terminal.set()

    def resize(self, rows: int, columns: int) -> None:
        if self._command:
            self._command.resize(rows, columns)

    def _describe(self) -> SessionStart:
        return SessionStart()

    async def _serve(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Does the session's work, once the sandbox is up."""
        return await work()

    def _start(self, argv: list[str], variables: Mapping[str, str], task: Task, context: TaskContext) -> Command:
        sandbox, terminal = self.sandbox, self.terminal
        run = Run(
            argv,
            {**sandbox.environment, **(terminal.variables if terminal else {}), **variables},
            self._deadline,
            terminal=(terminal.rows, terminal.columns) if terminal else None,
            merged=os.path.sameopenfile(STDOUT, STDERR),
            has_input=True,
        )
        try:
            return sandbox.spawn(run, task.text, context.scope, amend=partial(self._with_output, run.env))
        except ValueError as error:
            raise MurError("E-RUN-011", f"the command line is too long: {error}") from None

    def _with_output(self, variables: Mapping[str, str], event: Shell) -> Shell:
        """Stores the program's output, if that is kept, and returns its event with the hashes."""
        if not self._stored:
            return event
        texts = (self._masked(self._stored[fd].text(self.sandbox.secrets), variables) for fd in (STDOUT, STDERR))
        stdout, stderr = (self.sandbox.recorder.store(text.encode()) for text in texts)
        return replace(event, stdout_sha=stdout, stderr_sha=stderr)

    def _masked(self, text: str, variables: Mapping[str, str]) -> str:
        """Text for the record, without even the guessed credentials: no model reads it, and writes a mask back."""
        return self.sandbox.secrets.mask_command(text, [*likely_credentials(variables)])

    async def _communicate(self, command: Command) -> None:
        self._command = command
        writers = (partial(self._write, command.stdout, STDOUT), partial(self._write, command.stderr, STDERR))
        with self.terminal.taken_over() if self.terminal else nullcontext():
            await command.communicate(*writers, self._read())

    async def _read(self) -> AsyncIterator[bytes]:
        async for data in read_stdin(to_terminal=bool(self.terminal), when=self._has_terminal):
            self.watch(STDIN, data)
            yield data

    async def _outcome(self, command: Command) -> Outcome:
        await self.sandbox.check()
        if self._lost_output:
            raise self._lost_output
        if command.timed_out:
            raise MurError("E-RUN-011", "the program ran past its deadline", "see capabilities.limits.deadline_seconds")
        self.exit_code = command.exit_code
        if command.exited and command.exit_code:
            output = bytes(self._last_output).decode(errors="replace")
            self.limit_notes = list(limit_notes(self.sandbox.plan, command.exited, output))
        return Outcome("failed" if command.exit_code else "ok")

    async def _write(self, stream: Stream, fd: int, data: bytes) -> None:
        await self._last_output.write(data[-TAIL_BYTES:])
        if self._stored:
            await self._stored[fd].write(data)
        try:
            if not self._has_terminal.is_set():
                await in_thread(self._has_terminal.wait)
            await in_thread(partial(write_all, fd, data))
            self.watch(fd, data)
        except OSError as error:
            stream.close()  # the program gets a broken pipe, as it would with nothing in between
            if not isinstance(error, ConnectionError):
                self._lost_output = io_error(error, "write the program's output")
