"""A program that is an agent, joined to the user's terminal: `mur claude`, `mur codex` and `mur exec --gateway`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace

from murmur.agent.contract import TaskContext
from murmur.agent.external.launcher import AgentLauncher
from murmur.agent.gateway.sources import reply_source
from murmur.agent.tools.artifacts import load_artifacts
from murmur.disk import write_all
from murmur.engines.command import Command
from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.network.steps import Approver
from murmur.sandbox.recorded import RecordedSandbox, create_sandbox
from murmur.session.program import Program, Terminal
from murmur.session.stdio import STDOUT
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import Task
from murmur.trace.events import SessionStart
from murmur.trace.writer import Observer
from murmur.workspace.workspace import WorkspaceSource

_SIGNALLED = 128  # an exit code above it stands for a signal
# Switches off what a full-screen program may have left on. A terminal that has none of it on stays as it is.
_USUAL_MODES = (
    b"\x1b[?2026l"  # output that is held back
    b"\x1b[<u\x1b[>4m"  # the keyboard protocols of kitty and xterm
    b"\x1b7\x1b[r\x1b8"  # a scrolling region
    b"\x1b[?1049l\x1b[<u"  # the second screen. The first has its own keyboard protocol
    b"\x1b[?1000;1002;1003;1004;1006;2004l"  # reports of the mouse, the focus and pastes
    b"\x1b[?25h\x1b[m\r"  # a hidden cursor, and colours
)


class AgentProgram(Program):
    """A `Program` that has the model gateway. `arguments` are a preset's further ones, or else the whole command."""

    def __init__(
        self,
        sandbox: RecordedSandbox,
        launcher: AgentLauncher,
        arguments: list[str],
        variables: Mapping[str, str],
        terminal: Terminal | None,
    ) -> None:
        super().__init__(
            sandbox, [launcher.agent.name, *arguments] if launcher.preset else arguments, variables, terminal
        )
        self.preset = launcher.preset
        self._launcher = launcher
        self._arguments = arguments
        self._is_attended = bool(terminal) or not launcher.preset
        if not self._is_attended:  # as under `mur run`, the deadline is for each wait, and not for all of its work
            self._deadline = None

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        launcher = self._launcher
        invocation = launcher.for_terminal(self._arguments)
        async with launcher.task(context) as traffic:
            with closing(self._start(invocation.argv, invocation.variables, task, context)) as command:
                until_exit = self._communicate(command)
                stopped = await launcher.supervise(command, until_exit, traffic, is_attended=self._is_attended)
                await traffic.close()
        outcome = await self._outcome(command)
        return stopped or outcome

    async def _communicate(self, command: Command) -> None:
        try:
            await super()._communicate(command)
        finally:
            if self.terminal and command.exit_code > _SIGNALLED and os.isatty(STDOUT):  # it had no time to tidy up
                with suppress(OSError):
                    write_all(STDOUT, _USUAL_MODES)

    def _describe(self) -> SessionStart:
        return self._launcher.describe()

    async def _serve(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        async with self._launcher.running(self.sandbox):
            return await work()


@asynccontextmanager
async def launch_agent_program(
    capsule: Capsule,
    source: WorkspaceSource,
    arguments: list[str],
    variables: Mapping[str, str],
    terminal: Terminal | None,
    notify: Notify,
    observers: Sequence[Observer],
    approver: Approver | None,
) -> AsyncIterator[AgentProgram]:
    """Gives the capsule's external agent as a program that is ready to run. A preset keeps its home folder."""
    launcher = AgentLauncher(capsule, reply_source(capsule, notify), await load_artifacts(capsule, notify))
    source = replace(launcher.workspace(source), kept_home=launcher.agent.preset)
    harmless = launcher.preset.harmless_denials if launcher.preset and terminal else ()
    steps = replace(launcher.gateway.steps, approver=approver, harmless_denials=harmless)
    async with create_sandbox(capsule, source, notify, observers, steps) as sandbox:
        yield AgentProgram(sandbox, launcher, arguments, variables, terminal)
