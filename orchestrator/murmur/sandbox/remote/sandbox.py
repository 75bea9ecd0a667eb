"""A sandbox of the Python API that a server runs. docs/guides/remote-sandboxes.md is its manual."""

import asyncio
import os
import shutil
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, TypeVar, cast

from murmur.engines.command import Writer
from murmur.engines.contract import ImageInfo
from murmur.errors import MurError, io_error
from murmur.manifest.capsule import Capsule
from murmur.network.entries import PolicyEntry
from murmur.sandbox import arguments
from murmur.sandbox.arguments import CommandLine, Pieces
from murmur.sandbox.backend import Backend, CommandEnd, no_folder_to_fork, notify_logger
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.credentials import capsule_secrets
from murmur.sandbox.files import too_large
from murmur.sandbox.host_files import HostFiles
from murmur.sandbox.ports import Listeners
from murmur.sandbox.remote import wire
from murmur.sandbox.remote.background import RemoteCommand, RemoteStream
from murmur.sandbox.remote.batches import in_batches
from murmur.sandbox.remote.calls import Link
from murmur.sandbox.remote.connection import Connection, ServerAddress
from murmur.sandbox.remote.record import TraceCopy
from murmur.sandbox.remote.sync import WorkdirSync, copy_workdir
from murmur.sandbox.remote.workdir import SentFolder
from murmur.threads import together, wait_uninterrupted
from murmur.trace.recorder import ExitStatus, Scope
from murmur.trace.writer import TRACE_FILE
from murmur.workspace.folder import SessionFolder
from murmur.workspace.layout import Layout
from murmur.workspace.protected_paths import ProtectionLevel, own_code, protected_paths
from murmur.workspace.protection import Protection
from murmur.workspace.views import workdir_warnings, workspace_view
from murmur.workspace.workspace import Workspace, WorkspaceSource, open_workspace

BRIEF_RETRY_SECONDS = 3  # a wrong address should be reported soon
FIRST_LIFETIME_SECONDS = 30  # a start whose answer is lost leaves a sandbox that nobody knows of
_TRANSIENT_CODES = ("E-API-004", "E-API-005", "E-API-007")  # the server is away, refuses the token, or is too busy

T = TypeVar("T")

_UNRECORDED = cast(Scope, SimpleNamespace(record=lambda _: None))  # only the server writes the trace


class RemoteSandbox(Backend):
    """Starts a sandbox on a server or attaches to one, and renews it until it is closed."""

    _link: Link  # once the server has given an id
    _layout: Layout

    def __init__(
        self,
        address: ServerAddress,
        settings: wire.Settings,
        capsule: Capsule,
        source: WorkspaceSource,
        attach: str | None = None,
        on_line: Callable[[bytes], object] | None = None,
    ) -> None:
        """`capsule` grants nothing. It says where this machine keeps the record, and how much it takes back.

        `on_line` is given each line of the trace, within about a second.
        """
        super().__init__()
        self.attempt_result: wire.AttemptResult | None = None
        self._on_line = on_line
        self._address, self._settings, self._attach = address, settings, attach
        self._capsule, self._source = capsule, source
        self._listeners = Listeners(self._connect)
        self._workspace: Workspace | None = None  # with a workdir
        self._sync: WorkdirSync | None = None  # the same
        self._parent: Link | None = None  # of the sandbox that it is a fork of, until it has that one's files
        self._is_detaching = False

    @property
    def session_id(self) -> str:
        self._check_started()
        return self._layout.session_id

    @property
    def trace(self) -> Path:
        self._check_started()
        return (self._layout.trace_copy or self._layout.folder) / TRACE_FILE

    @property
    def allow(self) -> list[str]:
        return list(self._settings.allow or ())

    async def run(self, line: CommandLine, cap: int, stdin: Pieces | None, out: Writer, err: Writer) -> CommandEnd:
        request = wire.Exec(kind="exec", max_output=min(cap, arguments.MAX_RESOURCE), **vars(line))
        state = await self._call(lambda: self._link.run(request, stdin, out, err))
        if not state.exit:
            raise self._link.connection.protocol_error("no exit code for a command")
        return CommandEnd(**state.exit.model_dump())

    async def spawn(self, line: CommandLine) -> RemoteCommand:
        call = await self._call(lambda: self._link.start_in_background(wire.Spawn(kind="spawn", **vars(line))))
        return RemoteCommand(self._link, call)

    async def read_file(self, path: str, max_bytes: int, user: str | None, write: Writer) -> None:
        room = min(max_bytes, arguments.MAX_RESOURCE)

        async def counted(data: bytes) -> None:
            nonlocal room
            if (room := room - len(data)) < 0:
                raise too_large(max_bytes, path)
            await write(data)

        request = wire.ReadFile(kind="read", path=path, user=user, max_bytes=room)
        await self._call(lambda: self._link.run(request, None, counted))

    async def write_file(self, path: str, content: Pieces, user: str | None) -> None:
        await self._call(lambda: self._link.run(wire.WriteFile(kind="write", path=path, user=user), content))

    async def upload(self, source: Path, target: str, user: str | None) -> None:
        async def run() -> None:
            # The call comes first, so that the trace also has an upload whose source cannot be read.
            async with self._link.calling(wire.Upload(kind="upload", path=target, user=user)) as call:
                with self._host.reading(source) as records:
                    await call.finish(in_batches(records), None, None)

        await self._call(run)

    async def download(self, source: str, target: Path, user: str | None) -> None:
        async def run() -> None:
            async with self._link.calling(wire.Download(kind="download", path=source, user=user)) as call:
                with self._host.writing(target, self._room) as extractor:
                    await call.receive_records(extractor.add)

        await self._call(run)

    async def expose(self, port: int) -> str:
        async def announce(host_port: int) -> None:
            await self._link.ask(wire.Traced, "POST", "/ports", wire.PublishedPort(port=port, host_port=host_port))

        return await self._call(lambda: self._listeners.publish(port, announce))

    async def set_allow(self, wanted: list[PolicyEntry]) -> None:
        allow = wire.Allow(allow=[entry.text for entry in wanted])
        self._settings = (await self._call(lambda: self._link.ask(wire.SandboxState, "PUT", "/allow", allow))).settings

    async def image_info(self) -> ImageInfo:
        image = await self._call(lambda: self._link.connection.ask(wire.Image, "GET", f"{self._link.path}/image"))
        return ImageInfo(**image.model_dump())

    async def pull_workspace(self) -> None:
        await self._call(self._pull)

    async def fork(self) -> Self:
        """The files pass through this process, so the fork is a sandbox like any other, which any replica may hold."""
        if self._settings.in_image:
            raise no_folder_to_fork()

        async def run() -> Self:
            await self._pull()
            source = replace(self._source, copy=bool(self._workspace), fork_of=self._workspace)
            settings = self._settings.model_copy(update={"keeps_files": bool(self._workspace)})
            fork = type(self)(self._address, settings, self._capsule, source)
            fork._parent = self._link
            await fork.start()
            return fork

        return await self._call(run)

    async def run_agent(self, check_files: Path | None) -> None:
        """Lets the agent of an attempt work, and returns when the sandbox is gone. Then see `attempt_result`."""

        async def begin() -> None:
            with ExitStack() as held:
                records = held.enter_context(self._host.reading(check_files)) if check_files else iter(())
                await self._link.run(wire.BeginAttempt(kind="attempt"), in_batches(records))

        try:
            with suppress(SandboxEndedError):  # the agent may be done before this has heard that it has begun
                await self._call(begin)
        except OSError as error:
            raise io_error(error, f"send {error.filename or check_files}") from None
        await self.until_gone()
        if not self.attempt_result and self._link.exit_status:
            raise SandboxEndedError(self._link.exit_status)

    async def detach(self) -> None:
        self._check_started()
        if self._link.exit_status:
            raise SandboxEndedError(self._link.exit_status)
        self._is_detaching = True
        await self.close()

    def _user_workspace(self) -> tuple[Workspace | None, bool]:
        return self._workspace, self._source.copy

    @property
    def _room(self) -> int:
        return self._capsule.manifest.capabilities.resources.workdir_max_bytes

    @cached_property
    def _host(self) -> HostFiles:
        capsule, layout = self._capsule, self._layout
        if self._workspace:
            return HostFiles(layout, self._workspace.protection, self._workspace.unwritable, notify_logger)
        protected = protected_paths(capsule, layout, capsule_secrets(capsule), ())
        unwritable = [*own_code(), *(each.path for each in protected if each.level >= ProtectionLevel.READ_ONLY)]
        return HostFiles(layout, Protection(layout.workdir, []), unwritable, notify_logger)

    async def _call(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Every call goes through here, so that each ends when the sandbox does."""
        self._check_started()
        self._check_loop()
        return await self._link.supervise(work())

    async def _connect(self, port: int) -> RemoteStream:
        try:
            call = await self._call(lambda: self._link.start_in_background(wire.Connect(kind="connect", port=port)))
        except MurError as error:
            raise ConnectionRefusedError(error.message) from None
        return RemoteStream(self._link, call)

    async def _live(self, ready: asyncio.Future[None]) -> None:
        if self._source.folder:  # before the server is asked for anything
            workspace_view(self._capsule, Layout.plan(self._capsule, self._source.folder))
        async with AsyncExitStack() as held:
            connection = Connection(self._address, self._settings.lifetime)
            held.push_async_callback(connection.close)
            # If this were cut short, nobody would know the id of the sandbox that it has started.
            opening = asyncio.create_task(self._open(connection))
            try:
                await wait_uninterrupted(opening)
                state = opening.result()
                lifetime = (state.settings if self._attach else self._settings).lifetime
                self._settings = state.settings.model_copy(update={"lifetime": lifetime})
                renewing = asyncio.create_task(self._renew(state))
                held.push_async_callback(_cancel, renewing)
                await self._prepare(state, held.enter_context(ExitStack()))
            except BaseException:
                if not opening.exception():
                    await wait_uninterrupted(asyncio.create_task(self._abandon()))
                raise
            self.is_up, self._parent = True, None
            ready.set_result(None)
            closed = asyncio.create_task(self._closing.wait())
            try:
                await asyncio.wait([closed, renewing], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:  # its loop is ending
                self.exit_status = ExitStatus("canceled")
                raise
            finally:
                closed.cancel()
                finishing = asyncio.create_task(self._finish(renewing))
                await wait_uninterrupted(finishing)
            finishing.result()

    async def _open(self, connection: Connection) -> wire.SandboxState:
        retry = BRIEF_RETRY_SECONDS
        if self._attach:
            state = await connection.ask(wire.SandboxState, "GET", f"/{self._attach}", retry_seconds=retry)
        else:
            brief = self._settings.model_copy(update={"lifetime": min(self._settings.lifetime, FIRST_LIFETIME_SECONDS)})
            state = await connection.ask(wire.SandboxState, "POST", "", brief, retry_seconds=retry)
        self._link = Link(connection, self._attach or state.id)
        return state

    async def _prepare(self, state: wire.SandboxState, held: ExitStack) -> None:
        """Waits for the sandbox, makes the session's folder on this machine, and sends the files."""
        link, source = self._link, self._source
        while state.status in ("starting", "stopping"):
            state = await link.ask(wire.SandboxState, "GET", "", wait=wire.MAX_WAIT_SECONDS)
        layout = self._layout = Layout.plan(self._capsule, source.folder, start_empty=True, session_id=link.sandbox_id)
        is_there = any(map(os.path.lexists, filter(None, (layout.folder, layout.trace_copy))))
        if is_there and source.folder:
            raise link.connection.protocol_error("the id of a session that exists already")
        if source.folder and state.status == "running":
            await self._open_workspace(held)
        elif not is_there or self._attach:  # otherwise the server records it in the same place as this would
            if not is_there:
                SessionFolder(layout).close()
            link.trace = held.enter_context(closing(TraceCopy(layout, self._on_line)))
        if (state := await self._renew_once(0)).status != "running":
            raise SandboxEndedError(_exit_status_of(state))
        if self._sync:
            await self._sync.send()
        elif self._parent:
            await copy_workdir(self._parent, link)

    async def _open_workspace(self, held: ExitStack) -> None:
        capsule, layout = self._capsule, self._layout
        for warning in workdir_warnings(capsule, layout):
            notify_logger(warning)
        source = replace(self._source, sent_because="the sandbox is on a server", keeps_volumes=False)
        workspace = held.enter_context(closing(open_workspace(capsule, layout, source, "", notify_logger)))
        SessionFolder(layout).close()
        try:
            self._link.trace = held.enter_context(closing(TraceCopy(layout, self._on_line)))
            mounts = workspace.mount(capsule_secrets(capsule), held).mounts
        except MurError:
            for made in filter(None, (layout.folder, layout.trace_copy)):
                shutil.rmtree(made, ignore_errors=True)
            raise
        await workspace.begin()
        self._workspace, self._sync = workspace, WorkdirSync(self._link, SentFolder(mounts, notify_logger), self._room)

    async def _pull(self) -> None:
        if self._sync:
            await self._sync.pull()

    async def _renew(self, state: wire.SandboxState) -> ExitStatus:
        """Keeps the sandbox alive, and returns as soon as it has ended or is out of reach."""
        loop = asyncio.get_running_loop()
        wait = min(1 if self._on_line else wire.MAX_WAIT_SECONDS, self._settings.lifetime / 3)
        heard_at = loop.time()
        while state.status != "ended":
            try:
                state = await self._renew_once(wait)
                heard_at = loop.time()
            except MurError as error:
                if error.code not in _TRANSIENT_CODES or loop.time() > heard_at + self._settings.lifetime:
                    return ExitStatus("failed", error=error)
                await asyncio.sleep(1)
            if self.is_up and self._sync:
                self._sync.pull_if_due()
        return _exit_status_of(state)

    async def _renew_once(self, wait: float) -> wire.SandboxState:
        renewal = wire.Renewal(calls=[*self._link.open_calls], lifetime=self._settings.lifetime)
        return await self._link.ask(wire.SandboxState, "POST", "/renew", renewal, wait=wait)

    async def _abandon(self) -> None:
        """Gives up a sandbox that did not start."""
        await self._link.end(ExitStatus("canceled"))
        if not self._attach:
            self.exit_status = ExitStatus("canceled")
            with suppress(MurError):
                await self._stop()
                await self._remove()

    async def _finish(self, renewing: asyncio.Task[ExitStatus]) -> None:
        """Ends the calls, stops the sandbox, takes its last changes and its trace, and only then has it removed."""
        link, has_ended = self._link, renewing.done() and not renewing.cancelled()
        self._listeners.close()
        await link.end(renewing.result() if has_ended else ExitStatus("canceled"))
        failure = None
        try:
            if self._is_detaching:
                await together(*(call.release() for call in link.open_calls.values()))
                await self._pull()
            else:
                state = await self._stop()
                self.attempt_result = state.attempt
                failure = state.error.as_mur_error() if state.error and state.failed_to_stop else None
                try:
                    await self._pull()
                finally:
                    await self._remove()
        except (MurError, OSError) as error:
            failure = error if isinstance(error, MurError) else io_error(error, "fetch the sandbox's changes")
            if self._workspace:
                message = f"the sandbox's last changes may be missing: {failure.message}"
                failure = MurError(failure.code, message, failure.hint)
        if self._workspace:
            await self._workspace.finalize(_UNRECORDED)
            for notice in self._workspace.exit_notices:
                notify_logger(notice)
            failure = failure or self._workspace.failure
        if failure and (self._workspace or not has_ended):  # otherwise nothing is lost, and each call is told why
            raise SandboxEndedError(ExitStatus("failed", error=failure))

    async def _stop(self) -> wire.SandboxState:
        status = self.exit_status
        stop = wire.Stop.model_validate({"outcome": status.status, "problem": (status.problem or "")[:300]})
        while (state := await self._link.ask(wire.SandboxState, "POST", "/stop", stop)).status != "ended":
            pass
        return state

    async def _remove(self) -> None:
        with suppress(MurError):  # the server removes it by itself in the end
            await self._link.connection.send("DELETE", self._link.path, retry_seconds=BRIEF_RETRY_SECONDS)


def _exit_status_of(state: wire.SandboxState) -> ExitStatus:
    return ExitStatus("failed", error=state.error.as_mur_error()) if state.error else ExitStatus("canceled")


async def _cancel(task: asyncio.Task[Any]) -> None:
    task.cancel()
    await wait_uninterrupted(task)
