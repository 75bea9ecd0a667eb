"""Our own agent: a model in a turn loop, with the capsule's tools and hooks."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

from murmur.agent.contract import TaskContext
from murmur.agent.conversation.conversation import Conversation
from murmur.agent.conversation.history import History
from murmur.agent.conversation.prompt import INVENTORY_FILE, inventory, summary_prompt, system_prompt
from murmur.agent.conversation.turns import TurnLoop
from murmur.agent.conversation.window import ContextWindow
from murmur.agent.hooks.contract import HookEvent
from murmur.agent.hooks.dispatch import BoundHook, Hooks
from murmur.agent.hooks.output import HookOutput
from murmur.agent.tools.artifacts import ResolvedArtifacts
from murmur.agent.tools.capsule_tools import CapsuleTools
from murmur.agent.tools.contract import SEND_MESSAGE, Tool
from murmur.agent.tools.shell import ShellTool, shell_programs
from murmur.agent.tools.toolbox import Toolbox
from murmur.drivers.messages import Driver, PromptPrefix
from murmur.manifest.artifacts import HOOK_SECONDS
from murmur.manifest.capsule import Capsule
from murmur.manifest.inference import Inference
from murmur.sandbox.core import SandboxCore
from murmur.sandbox.recorded import RecordedSandbox
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import Task
from murmur.trace.events import SessionStart
from murmur.trace.recorder import ExitStatus

FAILURE_NOTICE_SECONDS = 3  # for hooks to handle the end of a session that failed or was stopped


class BuiltinAgent:
    """The `Agent` of a capsule that names a model. It can take tasks inside `async with running(...)`.

    The constructor needs no sandbox, and raises MurError for a prompt or a peer that cannot be used. The code for hooks
    and artifact tools is imported only for capsules that have them.
    """

    def __init__(
        self, capsule: Capsule, driver: Driver, artifacts: ResolvedArtifacts, history: History, prompt: str | None
    ) -> None:
        """`prompt` takes the place of the manifest's system prompt."""
        self.model = driver.model
        self.skills = sum(each.entry.runtime == "skill" for each in artifacts.artifacts)
        self._driver, self._artifacts, self._history = driver, artifacts, history
        self._inference = capsule.manifest.inference or Inference.model_construct()
        self._prompt = system_prompt(capsule, prompt, artifacts.artifacts)
        self._summary_prompt = summary_prompt(capsule)
        self._tools = CapsuleTools(capsule, artifacts.tools)
        self._programs = shell_programs(capsule)
        self.tool_names = tuple(sorted({*self._programs, *self._tools.names}))
        self._hook_sandboxes: list[SandboxCore] = []
        self._hook_stack = AsyncExitStack()

    @property
    def is_healthy(self) -> bool:
        """Whether no hook has lost its sandbox."""
        return all(sandbox.is_healthy for sandbox in self._hook_sandboxes)

    def describe(self) -> SessionStart:
        """The agent's part of a session's first event."""
        return SessionStart(
            model=self.model,
            max_turns=self._inference.max_turns,
            tools_declared=self.tool_names,
            system_prompt_source=self._prompt.source,
            system_prompt_sha256=self._prompt.sha,
        )

    @asynccontextmanager
    async def running(self, sandbox: RecordedSandbox, exit_status: Callable[[], ExitStatus]) -> AsyncIterator[None]:
        """Starts the hooks and the tools in a sandbox that is up. `exit_status` says how its tasks have gone."""
        async with AsyncExitStack() as stack:
            hooks = stack.enter_context(closing(await self._start_hooks(sandbox)))  # before all else that runs there
            tools: list[Tool] = [ShellTool(sandbox, name, program) for name, program in self._programs.items()]
            tools += await self._tools.start(sandbox, self.tool_names, stack)
            toolbox = Toolbox(sandbox, tools, hooks, concurrent=[SEND_MESSAGE])
            files_note = await self._install_prompt_skill(sandbox, stack)
            self._conversation = self._make_conversation(sandbox, hooks, toolbox, files_note)
            facts = {"model": self.model, "tools": [tool.name for tool in toolbox.schemas]}
            await hooks.notify_observers(HookEvent("on-session-start", facts), sandbox.recorder.session)
            try:
                yield
            except BaseException as error:
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        _notify_session_end(sandbox, hooks, sandbox.explain(error)), FAILURE_NOTICE_SECONDS
                    )
                raise
            await _notify_session_end(sandbox, hooks, exit_status())

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        try:
            return await self._conversation.run(task, context)
        finally:
            await self._tools.end_task()

    async def on_task_end(self, task: Task, context: TaskContext, outcome: Outcome) -> None:
        await self._conversation.on_task_end(task, context, outcome)

    async def aclose(self) -> None:
        """Stops the hooks' sandboxes. Call it outside the session's work, where a stop cannot cut it short."""
        await self._hook_stack.aclose()

    async def _start_hooks(self, sandbox: RecordedSandbox) -> Hooks:
        output, manifest = HookOutput(sandbox), sandbox.capsule.manifest
        bound: list[BoundHook] = []
        if self._artifacts.hooks:
            from murmur.agent.hooks.starter import HookStarter

            starter = HookStarter(sandbox, output, self._driver, self._hook_stack)
            bound = await starter.start(self._artifacts.hooks, self._summary_prompt)
            self._hook_sandboxes = [hook.sandbox for hook in starter.sandboxed]
        identity = {
            "session_id": sandbox.layout.session_id,
            "capsule_name": manifest.name,
            "capsule_version": manifest.version,
        }
        return Hooks(bound, output, identity)

    async def _install_prompt_skill(self, sandbox: RecordedSandbox, stack: AsyncExitStack) -> str:
        """Installs the files of a skill that is the system prompt, and returns the note on where they are."""
        if not self._artifacts.prompt_skill or self._prompt.source == "cli":
            return ""

        from murmur.agent.tools.skills import install_skill

        return await install_skill(self._artifacts.prompt_skill, sandbox, stack)

    def _make_conversation(self, sandbox: RecordedSandbox, hooks: Hooks, toolbox: Toolbox, note: str) -> Conversation:
        capsule, inference = sandbox.capsule, self._inference
        prefix = PromptPrefix(sandbox.secrets.mask(self._prompt.with_preamble(capsule) + note), toolbox.schemas)
        sandbox.folder.write(INVENTORY_FILE, inventory(capsule, sandbox.layout, prefix))
        window = ContextWindow(sandbox, prefix, hooks, self._summary_prompt)
        loop = TurnLoop(
            self._driver, prefix, toolbox, window, hooks, sandbox.secrets, inference.max_turns, inference.budget
        )
        reopens = capsule.manifest.max_task_reopens
        return Conversation(sandbox, loop, window, hooks, self._history, inference.pricing, reopens)


async def _notify_session_end(sandbox: RecordedSandbox, hooks: Hooks, exit_status: ExitStatus) -> None:
    facts = {"status": exit_status.status, **sandbox.recorder.totals}
    await hooks.notify_observers(HookEvent("on-session-end", facts), sandbox.recorder.session)
    await hooks.drain(HOOK_SECONDS)
