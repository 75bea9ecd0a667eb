"""Sets an external agent up in its sandbox, with the gateway, and stops it at its limits.

It serves both an agent that works on tasks by itself, and one that a user drives at a terminal.
"""

import asyncio
import shlex
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from murmur.agent.contract import TaskContext
from murmur.agent.conversation.prompt import system_prompt
from murmur.agent.external.binaries import AgentBinary
from murmur.agent.external.presets import PRESETS, TOKEN_VARIABLE
from murmur.agent.external.templates import fill, fill_groups, is_complete
from murmur.agent.gateway.forwarding import ProviderClient
from murmur.agent.gateway.inference import ModelAccess
from murmur.agent.gateway.server import BASE_URLS, TOOLS_URL, ModelGateway
from murmur.agent.gateway.sources import ReplySource
from murmur.agent.gateway.task_traffic import TaskTraffic
from murmur.agent.spending import budget_error
from murmur.agent.tools.artifacts import ResolvedArtifacts
from murmur.agent.tools.capsule_tools import CapsuleTools
from murmur.agent.tools.native import EDITOR
from murmur.agent.tools.skills import install_skill
from murmur.drivers.messages import DriverError
from murmur.engines.command import Command
from murmur.errors import MurError, io_error
from murmur.manifest.capsule import Capsule, MissingVariableError
from murmur.manifest.inference import Inference
from murmur.manifest.providers import KEY_VARIABLES, URL_VARIABLES, api_families, find_providers
from murmur.sandbox.file_records import file_records
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.transfer import get, put
from murmur.tasks.outcome import Outcome
from murmur.trace.events import SessionStart
from murmur.workspace.workspace import WorkspaceSource

IDLE_SECONDS = 900  # longer than Claude Code lets a command run
STOP_SECONDS = 2  # for an agent to save its state after SIGTERM


@dataclass(frozen=True)
class Invocation:
    """How an agent is started. `line` is for the trace, and holds neither the task nor the prompt."""

    argv: list[str]
    variables: dict[str, str]
    line: str


class AgentLauncher:
    """A capsule's external agent. Make its sandbox with `workspace` and `gateway.steps`, and then enter `running`.

    The constructor raises MurError if the agent has no model to call. `prompt` takes the place of the manifest's.
    """

    def __init__(
        self, capsule: Capsule, source: ReplySource, artifacts: ResolvedArtifacts, prompt: str | None = None
    ) -> None:
        agent = capsule.manifest.external_agent
        assert agent
        self.agent, self.source = agent, source
        self.preset = PRESETS[agent.preset] if agent.preset else None
        self._capsule, self._artifacts = capsule, artifacts
        self._inference = capsule.manifest.inference or Inference.model_construct()
        self.model = self._model()
        self._prompt = system_prompt(capsule, prompt, artifacts.artifacts)
        wanted = [each for each in artifacts.tools if each.entry.name != EDITOR.name]  # it has an editor of its own
        self._capsule_tools = CapsuleTools(capsule, wanted)
        self.tool_names = tuple(sorted(self._capsule_tools.names))
        self._families = api_families(capsule) if source.is_offline else list(providers := find_providers(capsule))
        clients = {each: None if source.is_offline else ProviderClient(providers[each]) for each in self._families}
        allows_hosted = self._inference.hosted_tools
        self.gateway = ModelGateway(
            {family: ModelAccess(client, source, self.model, allows_hosted) for family, client in clients.items()}
        )
        self._binary: AgentBinary | None = None

    def workspace(self, source: WorkspaceSource) -> WorkspaceSource:
        """The workspace, with the mounts that a preset's program may come from."""
        if not self.preset:
            return source
        self._binary = AgentBinary(self.agent.name, self.preset, source.folder)
        return replace(source, programs=self._binary.mounts)

    def describe(self) -> SessionStart:
        """The agent's part of a session's first event."""
        return SessionStart(
            agent=self.agent.name,
            model=self.model or "",
            max_turns=self._inference.written_max_turns,
            tools_declared=self.tool_names,
            system_prompt_source=self._prompt.source,
            system_prompt_sha256=self._prompt.sha,
        )

    @asynccontextmanager
    async def running(self, sandbox: RecordedSandbox) -> AsyncIterator[None]:
        """Finds the agent's program, and starts the capsule's tools, in a sandbox that is up."""
        self._sandbox = sandbox
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.gateway.aclose)
            self._tools = await self._capsule_tools.start(sandbox, self.tool_names, stack)
            skill = None if self._prompt.source == "cli" else self._artifacts.prompt_skill
            self._fields = {
                "base_url": BASE_URLS[self._families[0]],
                "cwd": str(sandbox.filesystem.cwd),
                "model": self.model or "",
                "prompt": sandbox.secrets.mask(
                    self._prompt.text + (await install_skill(skill, sandbox, stack) if skill else "")
                ),
                "token": self.gateway.placeholder,
                "tools_url": TOOLS_URL if self._tools else "",
            }
            if self._binary:
                self._program = await self._binary.find(sandbox)
                await self._write_first_files()
            yield

    def for_task(self, text: str, conversation: str) -> Invocation:
        """How the agent is started to work by itself. `conversation` is a preset's own id of one to go on with."""
        if self.preset:
            return self._of_preset(self.preset.headless, self.agent.args, conversation)
        words = self.agent.command or []
        fields = {"task": text, "model": self._fields["model"], "prompt": self._fields["prompt"]}
        return Invocation([fill(word, fields) for word in words], self._variables(), shlex.join(words))

    def for_terminal(self, arguments: Sequence[str]) -> Invocation:
        """How the agent is started for a user: a preset with these further arguments, or else this very command."""
        if self.preset:
            return self._of_preset([("{args}",)], [*self.agent.args, *arguments], "")
        return Invocation(list(arguments), self._variables(), shlex.join(arguments))

    @asynccontextmanager
    async def task(self, context: TaskContext) -> AsyncIterator[TaskTraffic]:
        """Opens the gateway for one task."""
        try:
            async with self.gateway.serving(self._sandbox, context, self._tools) as traffic:
                yield traffic
        finally:
            await self._capsule_tools.end_task()

    async def supervise(
        self, command: Command, until_exit: Coroutine[Any, Any, None], traffic: TaskTraffic, *, is_attended: bool
    ) -> Outcome | None:
        """Waits for the agent. If it had to be stopped, returns why. An attended one may be idle for any time."""
        exiting = asyncio.create_task(until_exit)
        watching = asyncio.create_task(self._watch(traffic, is_attended))
        try:
            either: list[asyncio.Future[Any]] = [exiting, traffic.stopped]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not exiting.done():
                command.signal("SIGTERM")
                if not (await asyncio.wait([exiting], timeout=STOP_SECONDS))[0]:
                    command.signal("SIGKILL")
            await exiting
        finally:
            watching.cancel()
            exiting.cancel()
        if isinstance(why := traffic.stopped.result() if traffic.stopped.done() else None, MurError):
            raise why
        return why

    async def _watch(self, traffic: TaskTraffic, is_attended: bool) -> None:
        limits = self._capsule.manifest.capabilities.limits
        idle_seconds = limits.written_deadline or IDLE_SECONDS
        budget = self._inference.budget
        budget = budget and budget.model_copy(update={"tokens": None, "usd": None})  # a last reply may pass those
        while not (error := budget_error(budget, traffic.context.task.spent)):
            if not is_attended and self.preset and traffic.is_key_refused:  # it would try the same key for minutes
                error = DriverError(f"{self.agent.name} was stopped: {traffic.last_failure}", "check the key")
                traffic.stop(Outcome("failed", error=error))
                return
            if not is_attended and not traffic.requests and time.monotonic() - traffic.progress_at > idle_seconds:
                problem = f"{self.agent.name} was stopped, since it had no reply from a model for {idle_seconds} s"
                problem += f"; {traffic.last_failure}" if traffic.last_failure else ""
                hint = "if its commands take that long, raise capabilities.limits.deadline_seconds"
                kind = DriverError if traffic.last_failure else MurError
                traffic.stop(Outcome("failed", error=kind(code="E-RUN-011", message=problem, hint=hint)))
                return
            await asyncio.sleep(0.5)
        traffic.stop(Outcome("budget_exhausted", error=error))

    def _model(self) -> str | None:
        """The manifest's model. With none, the agent chooses. Replies that are played need no variable."""
        try:
            return self._inference.model and self._capsule.expand(("inference", "model"), self._inference.model)
        except MissingVariableError:
            if self.source.is_offline:
                return None
            raise

    def _variables(self) -> dict[str, str]:
        """The variables by which the providers' SDKs, and so most agents, find the gateway."""
        token = self.gateway.placeholder
        variables = {TOKEN_VARIABLE: token} | ({"MURMUR_MCP_URL": TOOLS_URL} if self._tools else {})
        if self.preset:
            named = self.preset.variables.items()
            return variables | {
                name: fill(value, self._fields) for name, value in named if is_complete(value, self._fields)
            }
        for family in self._families:
            variables |= {KEY_VARIABLES[family][0]: token} | dict.fromkeys(URL_VARIABLES[family], BASE_URLS[family])
        return variables

    def _of_preset(self, mode: Sequence[Sequence[str]], arguments: Sequence[str], conversation: str) -> Invocation:
        assert self.preset
        fields = self._fields | {"conversation": conversation}
        hosted = [] if self._inference.hosted_tools else [self.preset.without_hosted_tools]
        ours, own = fill_groups([*self.preset.flags, *hosted], fields, ()), fill_groups(mode, fields, arguments)
        return Invocation([self._program, *ours, *own], self._variables(), shlex.join([self.agent.name, *own]))

    async def _write_first_files(self) -> None:
        assert self.preset
        runtime = self._sandbox.runtime
        for name, template in self.preset.first_files.items():
            path = f"{self._sandbox.environment['HOME']}/{name}"
            try:
                with suppress(FileNotFoundError):
                    await get(runtime, path, lambda _: None, folders=False)
                    continue
                await put(runtime, path, file_records("", fill(template, self._fields).encode()))
            except OSError as error:
                raise io_error(error, f"write {path} in the sandbox") from None
