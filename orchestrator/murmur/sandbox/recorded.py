"""A session's sandbox: the core, with a workspace and a trace that is closed whatever happens."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from murmur.engines.choice import open_engine
from murmur.engines.contract import HasStorage, Mount
from murmur.errors import MurError, Notice, Notify
from murmur.manifest.capsule import Capsule
from murmur.network.steps import POLICY_ONLY, GateSteps
from murmur.sandbox.core import SandboxCore, SandboxEndedError
from murmur.sandbox.credentials import capsule_secrets, host_secrets, secret_variables, secret_warnings
from murmur.sandbox.engine_support import check_engine_support, reason_to_send
from murmur.sandbox.environment import project_environment, with_variables, withheld_variables
from murmur.sandbox.file_sync import FileSync
from murmur.sandbox.logs import ProgramLog
from murmur.sandbox.ports import Ports, reserved_ports
from murmur.sandbox.service_plans import ServicePlan, prepare_services
from murmur.sandbox.services import Services
from murmur.sandbox.setup import run_setup
from murmur.sandbox.spans import exporting
from murmur.sandbox.spec import SandboxPlan, wanted_image
from murmur.threads import in_thread
from murmur.trace.events import Network, SessionStart
from murmur.trace.recorder import ExitStatus, Recorder
from murmur.trace.seal import load_signing
from murmur.trace.writer import Observer, TraceWriter
from murmur.workspace.folder import SessionFolder
from murmur.workspace.layout import HOME_FOLDER, Layout
from murmur.workspace.protected_paths import RECORDS
from murmur.workspace.views import workdir_warnings
from murmur.workspace.workspace import Filesystem, Workspace, WorkspaceSource, open_workspace

if TYPE_CHECKING:
    from murmur.sandbox.storage.mirror import Mirror

POLL_SECONDS = 1


@asynccontextmanager
async def create_sandbox(
    capsule: Capsule,
    source: WorkspaceSource,
    notify: Notify,
    observers: Sequence[Observer] = (),
    steps: GateSteps = POLICY_ONLY,
) -> AsyncIterator["RecordedSandbox"]:
    """Gets the engine, the image and the session's folder. Enter the sandbox's `running` to start it.

    If it is refused, nothing is left behind.
    """
    layout = Layout.plan(capsule, source.folder, start_empty=source.start_empty, session_id=source.session_id)
    secrets = capsule_secrets(capsule)
    for warning in (
        *secret_warnings(capsule),
        *withheld_variables(capsule, secrets),
        *workdir_warnings(capsule, layout),
    ):
        notify(warning)
    kept, wanted = host_secrets(capsule), wanted_image(capsule, secrets, source.folder)
    async with reserved_ports(capsule) as ports, exporting(capsule, layout, notify) as exporters:
        with closing(await open_engine(capsule.manifest.sandbox, notify)) as engine, ExitStack() as held:
            services = await prepare_services(capsule, engine)
            image = await engine.prepare(wanted, layout.workdir)
            check_engine_support(capsule, engine, notify)
            starts_bare = engine.name == "kubernetes" and not _brings_files(capsule, source)
            source = replace(source, sent_because=reason_to_send(capsule, engine))
            source = source if engine.shares_disk else replace(source, programs=(), keeps_volumes=False)
            if starts_bare:
                capsule, source = capsule.amended("sandbox", volumes=[]), replace(source, kept_home=None)
            workspace = held.enter_context(closing(open_workspace(capsule, layout, source, image, notify)))
            folder = held.enter_context(closing(SessionFolder(layout)))
            lists, copy = capsule.manifest.message_lists, None
            try:
                if layout.trace_copy:
                    copy = held.enter_context(
                        closing(TraceWriter(layout.trace_copy, layout.session_id, (), lists, notify))
                    )
                    observers = [copy.write, *observers]
                writer = TraceWriter(layout.folder, layout.session_id, [*observers, *exporters], lists, notify)
                held.callback(writer.close)
                writer.copy = copy
                filesystem = workspace.mount(secrets, held)
                if workspace.subfolder:
                    folder.write_in(workspace.subfolder.path)
            except MurError:
                for made in filter(None, (layout.folder, layout.trace_copy)):
                    shutil.rmtree(made, ignore_errors=True)  # no sandbox has seen it
                raise
            recorder = Recorder(writer, capsule.manifest.trace.mode, secrets)
            steps = replace(steps, handlers=kept, record_approval=recorder.session.record)
            plan = SandboxPlan(layout.session_id, capsule, engine, image, secrets, notify, steps, kept)
            yield RecordedSandbox(plan, workspace, filesystem, folder, recorder, ports, services, starts_bare)


def _brings_files(capsule: Capsule, source: WorkspaceSource) -> bool:
    return bool(source.folder or source.fork_of or source.keeps_files or capsule.manifest.sandbox.mounts)


class RecordedSandbox(SandboxCore):
    """The sandbox of a session. It guards the workspace, runs the set-up, and records all from its start to its end."""

    def __init__(
        self,
        plan: SandboxPlan,
        workspace: Workspace,
        filesystem: Filesystem,
        folder: SessionFolder,
        recorder: Recorder,
        ports: Ports,
        services: Sequence[ServicePlan],
        starts_bare: bool,
    ) -> None:
        """`starts_bare` is for a Pod that needs no file of the host's. It has no storage, and so starts sooner."""
        self._services = Services(services, plan, folder, recorder.session)
        plan = replace(plan, steps=replace(plan.steps, named_services=self._services.routes))
        super().__init__(plan, filesystem, recorder.session.record)
        self.runtime.while_booting = load_signing
        self.workspace = workspace
        self.layout = workspace.layout
        self.folder = folder
        self.recorder = recorder
        self.ports = ports
        self.exit_status = ExitStatus("canceled")  # set it before leaving `running`
        self.is_ready = asyncio.Event()  # set once it is up, and its set-up is over
        self.hook_variables: Mapping[str, str] = {}  # for its hooks' programs; set them before `running`
        self._starts_bare = starts_bare
        self._mirror: Mirror | None = None
        # What keeps the host's folders and the sandbox's in step, if they are not the same.
        self.file_sync: FileSync | Mirror | None = None
        if starts_bare:
            self.file_sync = FileSync(self.runtime, folder, self.layout, plan.notify)

    @asynccontextmanager
    async def running(
        self, start: SessionStart, on_end: Callable[[ExitStatus], object], env: Mapping[str, str] = {}
    ) -> AsyncIterator[None]:
        """Starts the sandbox and its set-up. When this is left, the trace is closed and the sandbox is gone.

        A stop or a MurError, in the start or in the body, is recorded and then raised as SandboxEndedError. `on_end`
        may record the last events before `session_end`. `env` is added to the variables of every command.
        """
        self.recorder.start_session(self._describe(start))
        failure = None
        try:
            await self.supervise(self._prepare(env))
            self.is_ready.set()
            yield
            if not self._mirror:  # which can wait until nothing runs
                await self.collect()
        except BaseException as error:
            self.exit_status = self.explain(error)
            if not isinstance(error, MurError):
                raise
            failure = SandboxEndedError(self.exit_status)
        finally:
            try:
                await self._finish(on_end)
            finally:
                await self._services.stop_with(self)
        await self._apply_retention()
        if failure:
            raise failure

    def open_log(self, name: str) -> ProgramLog:
        return ProgramLog(self.folder, self.secrets, name)

    async def check(self) -> None:
        """Raises MurError if no more commands may run. Call it around each.

        That is so when the workdir is over its limit or no longer protected, or the trace has lost an event.
        """
        if self.recorder.failure:
            raise self.recorder.failure
        await asyncio.sleep(0)  # a stop that was asked for takes effect here
        await self.workspace.check()
        if self._mirror:
            self._mirror.check()
        if self.file_sync:
            await self.file_sync.deliver()

    async def collect(self) -> None:
        """Makes the host's `out/` hold what the sandbox's does."""
        if self.file_sync:
            await self.file_sync.collect()

    async def pull_workspace(self) -> None:
        """Makes the host's folder for the workspace hold what the sandbox sees there now."""
        if isinstance(self.file_sync, FileSync):
            await self.file_sync.copy_workspace(self.spec.limits.workdir_bytes)
        else:
            await self.collect()

    async def end_task(self) -> None:
        """Gives the user's folders a task's changes, where they are due. A lost sandbox is dealt with at the end."""
        if self._mirror and self.is_healthy:
            await self._mirror.collect()
        await self.workspace.end_task()

    def _is_sent(self, mount: Mount) -> bool:
        return super()._is_sent(mount) if self.plan.engine.shares_disk else not self._starts_bare

    def _withheld(self) -> list[Path]:
        return [self.layout.folder / name for name in RECORDS]

    async def _start_mirror(self) -> None:
        attachment = self.runtime.channel.attachment
        if self.storage and isinstance(attachment, HasStorage) and attachment.keeper:
            from murmur.sandbox.storage.mirror import Mirror  # most sandboxes never need it

            staying = [self.folder.path / HOME_FOLDER, *self.workspace.temporary_volumes]
            max_bytes = self.spec.limits.workdir_bytes
            mirror = Mirror(self.storage, attachment.keeper, self.folder, staying, max_bytes, self.notify)
            await mirror.begin(self.runtime.user if self.spec.user else None)  # only the image knew that user's uid
            self.file_sync = self._mirror = mirror
            self.watch(lambda: mirror.watch(self.runtime.until_busy))

    async def _take_last_changes(self, mirror: "Mirror") -> None:
        attachment = self.runtime.channel.attachment
        assert isinstance(attachment, HasStorage)
        await attachment.end_processes()
        try:
            await mirror.collect()
            mirror.check()
        except MurError as error:
            self.notify(Notice("warning", f"the sandbox's last changes may be missing: {error.message}", error.hint))
            self._fail(error)

    def _describe(self, start: SessionStart) -> SessionStart:
        manifest = self.capsule.manifest
        grants = manifest.capabilities
        granted = {
            "network": grants.network.allow,
            "filesystem": "filesystem" in grants.model_fields_set,
            "shell": grants.shell,
        }
        return replace(
            start,
            capsule_name=manifest.name,
            capsule_version=manifest.version,
            capabilities=tuple(name for name, grant in granted.items() if grant),
            engine=self.plan.engine.name,
            image=self.spec.image,
            network_allow=tuple(grants.network.allow),
        )

    async def _prepare(self, env: Mapping[str, str]) -> None:
        await self.workspace.begin()
        self.watch(self._poll)
        self.folder.log("bootstrap.log", f"starting {self.spec.image} on {self.plan.engine.name}")
        await self._services.start_with(self)
        await self._start_mirror()
        self.folder.log("bootstrap.log", "the sandbox is ready")
        if self.workspace.is_writable and not self.runtime.can_write and not self.storage:
            hint = "run mur as its owner: in a sandbox, not even root overrides a file's mode"
            self.notify(Notice("warning", f"commands cannot write to {self.layout.cwd}", hint))
        environment = project_environment(self.capsule, self.environment, self.filesystem.cwd, self.secrets)
        self.environment = with_variables(environment, {**self._secret_variables(for_agent=True), **env})
        if self.file_sync:
            await self.file_sync.deliver()
        if self.capsule.manifest.sandbox.setup.run:
            await self._set_up()
        self.ports.open(self.gate, self.recorder.session, self.notify)

    def _secret_variables(self, *, for_agent: bool) -> dict[str, str]:
        return secret_variables(self.capsule, self.plan.host_secrets, for_agent=for_agent)

    async def _set_up(self) -> None:
        """Afterwards its processes are gone, its connections are closed, and its hosts are out of reach."""
        session = self.recorder.session

        def record_connection(event: Network) -> None:
            session.record(replace(event, in_setup=True))

        self.record_connection = record_connection
        environment = self.environment | self._secret_variables(for_agent=False)
        await run_setup(self, environment, session, self.open_log("setup"), has_project=self.layout.has_user_folder)
        self.runtime.purge()
        await self.gate.settle()
        await self.gate.replace_policy(self.capsule.policy)
        self.batcher.flush()
        self.record_connection = session.record

    async def _poll(self) -> None:
        while True:
            await self.workspace.check()
            await self.runtime.until_busy()  # with no process in it, nothing can write or read
            await asyncio.sleep(POLL_SECONDS)

    async def _finish(self, on_end: Callable[[ExitStatus], object]) -> None:
        self.ports.close()
        try:
            await self.disconnect()
            if self.recorder.failure:
                raise self.recorder.failure
        except MurError as error:  # its last events did not fit on the disk, but the shorter ones below may
            self._fail(error)
        try:
            if self._mirror:
                await self._take_last_changes(self._mirror)
            if self.exit_status.problem:
                self.folder.log("bootstrap.log", self.secrets.mask(self.exit_status.problem))
            if self.workspace.needs_finalize:  # otherwise the trace need not wait for the engine
                await self.runtime.stop()
                await self.workspace.finalize(self.recorder.session)
                if failure := self.workspace.failure:
                    self._fail(failure)
        finally:
            on_end(self.exit_status)
            self.recorder.end_session(self.exit_status)

    def _fail(self, error: MurError) -> None:
        """Makes an error at the session's end its exit status, unless it has failed already."""
        if not self.exit_status.error:
            self.exit_status = self.explain(error)

    async def _apply_retention(self) -> None:
        manifest = self.capsule.manifest
        if retain := manifest.trace.retain:
            from murmur.workspace.retention import apply_retention

            await in_thread(lambda: apply_retention(self.layout.folder, manifest.name, retain, self.notify))
