"""A sandbox of the Python API that this process runs. `mur serve` runs those of its callers in the same way."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from murmur.engines.command import Command, Writer
from murmur.engines.contract import ImageInfo, InspectsImages
from murmur.errors import MurError, Notify
from murmur.ids import new_id
from murmur.manifest.capsule import Capsule
from murmur.network.entries import PolicyEntry
from murmur.sandbox.arguments import CommandLine, Pieces, bad_argument, to_argv
from murmur.sandbox.backend import Backend, CommandEnd, no_folder_to_fork
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.files import Files
from murmur.sandbox.process import LocalCommand
from murmur.sandbox.recorded import RecordedSandbox, create_sandbox
from murmur.sandbox.transfer import pieces
from murmur.trace.addresses import is_withheld
from murmur.trace.events import SessionStart, TaskStart
from murmur.trace.recorder import ExitStatus, Scope, TaskScope
from murmur.trace.writer import TRACE_FILE, Observer
from murmur.workspace.layout import Layout
from murmur.workspace.workspace import Workspace, WorkspaceSource
from murmur_sandbox.protocol import Run

T = TypeVar("T")


class LocalSandbox(Backend):
    """A `RecordedSandbox` whose trace has one task, which holds all the calls."""

    core: RecordedSandbox  # once its session has a folder
    scope: Scope  # which records its calls, once it is up

    def __init__(
        self,
        capsule: Capsule,
        source: WorkspaceSource,
        env: Mapping[str, str],
        notify: Notify,
        observers: Sequence[Observer] = (),
    ) -> None:
        super().__init__()
        self.is_withheld = False  # set before its start, it has no task and is in no listing until `publish`
        self.layout: Layout | None = None  # once its session has a folder
        self._capsule, self._source, self._env = capsule, source, env
        self._notify, self._observers = notify, observers
        self._task: TaskScope | None = None
        self._is_at_last_checks = False

    @property
    def session_id(self) -> str:
        self._check_started()
        return self.core.layout.session_id

    @property
    def trace(self) -> Path:
        self._check_started()
        return (self.core.layout.trace_copy or self.core.layout.folder) / TRACE_FILE

    @property
    def allow(self) -> list[str]:
        return list(self._capsule.manifest.capabilities.network.allow)

    @property
    def is_usable(self) -> bool:
        """Whether one that is withheld can still be given to a user. Its folder may have been deleted meanwhile."""
        if self.is_closing or (self._life and self._life.done()):
            return False
        return not self.layout or (self.core.is_healthy and is_withheld(self.layout.folder))

    def publish(self) -> None:
        """Makes one that was withheld a session like any other. Raises MurError if its record cannot be written."""
        if self.layout:
            self.core.recorder.writer.publish()
        if self.is_up:
            self._start_task()
        self.is_withheld = False

    def another(self, source: WorkspaceSource | None = None) -> Self:
        """A sandbox like this one, which is yet to be started."""
        capsule = self._capsule.on_free_ports()
        return type(self)(capsule, source or self._source, self._env, self._notify, self._observers)

    async def call(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Every call goes through here, so that each ends when the sandbox does."""

        async def checked() -> T:
            try:
                await self.core.check()
            except MurError as error:
                self.core.stop(self.core.explain(error))
                raise
            return await work()

        self._check_started()
        self._check_loop()
        return await self.core.supervise(checked())

    def files(self, user: str | None) -> Files:
        return Files(self.core, self.scope, user)

    async def run(self, line: CommandLine, cap: int, stdin: Pieces | None, out: Writer, err: Writer) -> CommandEnd:
        async def run() -> CommandEnd:
            with self.core.batcher.watching_denials() as denied:
                with closing(self._start_command(line, cap, has_input=stdin is not None)) as command:
                    await command.communicate(out, err, None if stdin is None else pieces(stdin))
                self.core.batcher.flush()
            oom_killed = bool(command.exited and command.exited.oom_killed)
            return CommandEnd(command.exit_code, command.timed_out, max(command.sizes) > cap, denied, oom_killed)

        return await self.call(run)

    async def spawn(self, line: CommandLine) -> LocalCommand:
        async def run() -> LocalCommand:
            return LocalCommand(self._start_command(line, None, has_input=True), self.core.supervise)

        return await self.call(run)

    async def read_file(self, path: str, max_bytes: int, user: str | None, write: Writer) -> None:
        await self.call(lambda: self.files(user).read(path, max_bytes, write))

    async def write_file(self, path: str, content: Pieces, user: str | None) -> None:
        await self.call(lambda: self.files(user).write(path, pieces(content)))

    async def upload(self, source: Path, target: str, user: str | None) -> None:
        await self.call(lambda: self.files(user).upload(source, target))

    async def download(self, source: str, target: Path, user: str | None) -> None:
        await self.call(lambda: self.files(user).download(source, target))

    async def expose(self, port: int) -> str:
        return await self.call(lambda: self.core.ports.expose(port, self.scope))

    async def set_allow(self, wanted: list[PolicyEntry]) -> None:
        async def run() -> None:
            core = self.core
            current = dict.fromkeys(core.gate.live.current.entries)
            added = [entry for entry in wanted if entry not in current]
            for entry in added:
                core.ports.check_entry(entry)
                if entry.opens_tls and not core.gate.trust.opens_tls:
                    problem = f"allow {entry.text!r} is a request rule for https, and the sandbox began with none"
                    raise MurError("E-CAP-001", problem, "allow the whole host, or start the sandbox with the rule")
            for entry in current:
                if entry not in wanted:
                    core.gate.revoke(entry)
            for entry in added:
                core.gate.allow(entry)
            core.runtime.update_listeners()
            self._capsule = self._capsule.amended("capabilities", "network", allow=[entry.text for entry in wanted])

        await self.call(run)

    async def image_info(self) -> ImageInfo:
        async def run() -> ImageInfo:
            engine, image = self.core.plan.engine, self.core.spec.image
            return await engine.image_info(image) if isinstance(engine, InspectsImages) else ImageInfo(image)

        return await self.call(run)

    async def pull_workspace(self) -> None:
        await self.core.supervise(self.core.pull_workspace())

    async def fork(self) -> Self:
        if self._source.in_image:
            raise no_folder_to_fork()

        async def run() -> Self:
            await self.core.pull_workspace()
            source = replace(self._source, copy=self.core.layout.has_user_folder, fork_of=self.core.workspace)
            fork = self.another(source)
            await fork.start()
            return fork

        return await self.call(run)

    async def detach(self) -> None:
        raise MurError("E-API-002", "only a sandbox on a server can run on by itself", "start it with url=")

    def _user_workspace(self) -> tuple[Workspace | None, bool]:
        return self.core.workspace if self.core.layout.has_user_folder else None, self._source.copy

    def _start_command(self, line: CommandLine, cap: int | None, *, has_input: bool) -> Command:
        """One with no `cap` streams its output, and runs in the background."""
        core, (argv, shown) = self.core, to_argv(line.command)
        user = core.choose_user(line.user)
        run = Run(
            argv,
            core.environment_for(user, core.environment) | line.env,
            line.timeout or core.capsule.manifest.capabilities.limits.written_deadline,
            cap,
            has_input=has_input,
            cwd=line.cwd or "",
            user=user,
        )
        try:
            return core.spawn(run, shown, self.scope, background=cap is None)
        except ValueError as error:
            raise bad_argument("command", f"it is too long: {error}", "pass the data as input") from None

    async def _live(self, ready: asyncio.Future[None]) -> None:
        def end_task(status: ExitStatus) -> None:
            if self._task:
                self._task.end(status)

        try:
            async with create_sandbox(self._capsule, self._source, self._notify, self._observers) as core:
                self.core, self.layout = core, core.layout
                if self.is_withheld:
                    core.recorder.writer.withhold()
                try:
                    async with core.running(SessionStart(), end_task, self._env):
                        core.exit_status = await self._serve(ready)
                    # The end itself can fail: to record the commands that still ran, or to bring the work back.
                    if core.recorder.failure or core.exit_status is not self.exit_status:
                        raise SandboxEndedError(core.exit_status)
                finally:
                    for notice in () if self.is_withheld else core.workspace.exit_notices:
                        self._notify(notice)
        except SandboxEndedError:
            if not ready.done() or self._is_at_last_checks:  # in between, each call is told the reason
                raise

    def _start_task(self) -> None:
        start = TaskStart(task_id=new_id("tsk"), context_id=new_id("ctx"), source="api")
        self.scope = self._task = self.core.recorder.start_task(start)
        self.core.record_connection = self.scope.record

    async def _serve(self, ready: asyncio.Future[None]) -> ExitStatus:
        """Lets calls in, until the sandbox is closed."""
        core = self.core
        if not self.is_withheld:
            self._start_task()
        self.is_up = True
        ready.set_result(None)
        await core.supervise(self._closing.wait())
        core.ports.close()
        self._is_at_last_checks = True
        await core.settle()
        await core.check()
        return self.exit_status
