"""A program that is an agent, joined to the user's terminal: `mur claude`, `mur codex` and `mur exec --gateway`."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing

from murmur.agent.contract import TaskContext
from murmur.agent.external.launcher import AgentLauncher
from murmur.sandbox.recorded import RecordedSandbox
from murmur.session.program import Program, Terminal
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import Task
from murmur.trace.events import SessionStart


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
        self._launcher = launcher
        self._arguments = arguments

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        launcher = self._launcher
        invocation = launcher.for_terminal(self._arguments)
        async with launcher.task(context) as traffic:
            with closing(self._start(invocation.argv, invocation.variables, task, context)) as command:
                stopped = await launcher.supervise(command, self._communicate(command), traffic, is_attended=True)
                await traffic.close()
        outcome = await self._outcome(command)
        return stopped or outcome

    def _describe(self) -> SessionStart:
        return self._launcher.describe()

    async def _serve(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        async with self._launcher.running(self.sandbox):
            return await work()
