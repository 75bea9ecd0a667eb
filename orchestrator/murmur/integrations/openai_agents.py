"""A sandbox client for the OpenAI Agents SDK, which `SandboxRunConfig` takes.

docs/guides/frameworks.md is its manual.
"""

import asyncio
import io
import shlex
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal, cast
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import BaseSandboxClient, BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.pty_output import collect_pty_output
from agents.sandbox.session.pty_types import PtyExecUpdate, clamp_pty_yield_time_ms, resolve_pty_write_yield_time_ms
from agents.sandbox.session.tar_workspace import workspace_tar_exclude_args
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

from murmur import AsyncProcess, AsyncSandbox, MurError

NOT_EXECUTABLE = 126  # as an exit code
_REFUSED_CALL = ("E-API-001", "E-API-003")  # the errors after which a sandbox goes on
_MAX_ARCHIVE_BYTES = 1 << 30
_PIECE_BYTES = 1 << 16
_MAX_PIECES = (10 << 20) // _PIECE_BYTES


class MurSandboxSessionState(SandboxSessionState):
    """What the SDK stores to resume a session. It grants nothing: the client that resumes it decides that."""

    type: Literal["mur"] = "mur"


class _RunningCommand:
    """A command that may outlast its tool call, and the output that the model has not yet seen."""

    def __init__(self, process: AsyncProcess, *, has_input: bool) -> None:
        self.process, self.has_input = process, has_input
        self._pieces: deque[bytes] = deque()
        self._lock, self._changed = asyncio.Lock(), asyncio.Event()
        self._reading = asyncio.create_task(self._read())
        self._reading.add_done_callback(lambda _: self._changed.set())

    async def update(self, number: int, milliseconds: int, max_tokens: int | None) -> PtyExecUpdate:
        """Returns the new output when the command ends, or after this long."""
        output, tokens, has_ended = await collect_pty_output(
            output_chunks=self._pieces,
            output_lock=self._lock,
            output_notify=self._changed,
            is_done=self._reading.done,
            yield_time_ms=milliseconds,
            max_output_tokens=max_tokens,
        )
        if has_ended:
            return PtyExecUpdate(None, output, self._reading.result(), tokens)
        return PtyExecUpdate(number, output, None, tokens)

    async def kill(self) -> None:
        with suppress(MurError):  # the sandbox has gone, and the command with it
            await self.process.kill()
        await asyncio.gather(self._reading, return_exceptions=True)

    async def _read(self) -> int:
        await asyncio.gather(self._keep(self.process.stdout.read), self._keep(self.process.stderr.read))
        return await self.process.wait()

    async def _keep(self, read: Callable[[int], Awaitable[bytes]]) -> None:
        while piece := await read(_PIECE_BYTES):
            if self._pieces and len(self._pieces[-1]) < _PIECE_BYTES:
                piece = self._pieces.pop() + piece
            self._pieces.append(piece)
            if len(self._pieces) > _MAX_PIECES:
                del self._pieces[_MAX_PIECES // 2]  # the two ends are kept


class _Session(BaseSandboxSession):
    """One of the SDK's sessions, in a sandbox that is made when it starts."""

    def __init__(self, state: SandboxSessionState, make_sandbox: Callable[[], AsyncSandbox]) -> None:
        self.state = state
        self._make_sandbox = make_sandbox
        self._started: AsyncSandbox | None = None
        self._env: dict[str, str] = {}
        self._commands: dict[int, _RunningCommand] = {}
        self._numbers = count(1)

    @property
    def _sandbox(self) -> AsyncSandbox:
        if not self._started:
            raise MurError("E-API-002", "the session is not running", "use it in an `async with` block")
        return self._started

    async def _ensure_backend_started(self) -> None:
        self._set_start_state_preserved(is_running := await self.running())
        if not is_running:
            await self._shutdown_backend()
            self._started = await self._make_sandbox().start()

    async def _prepare_backend_workspace(self) -> None:
        self._env = await self.state.manifest.environment.resolve()
        made = await self._sandbox.exec(["mkdir", "-p", self.state.manifest.root])
        if made.exit_code:
            problem = f"the manifest's root cannot be made: {made.stderr.strip()}"
            raise MurError("E-API-001", problem, 'use /workspace, or give the client user="root"')

    async def _after_start_failed(self) -> None:
        if not self._workspace_state_preserved_on_start():
            await self._shutdown_backend()

    async def _shutdown_backend(self) -> None:
        sandbox, self._started = self._started, None
        if sandbox:
            await sandbox.close()

    async def running(self) -> bool:
        try:
            await self._sandbox.exec(["true"])
        except MurError:
            return False
        return True

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        argv, user = _without_sudo(command)
        try:
            with _reporting_loss(command):
                done = await self._sandbox.exec(
                    argv, cwd=self.state.manifest.root, env=self._env, timeout=timeout or None, user=user
                )
        except MurError as error:  # a model may write any command, and should hear why it was not run
            return ExecResult(stdout=b"", stderr=error.message.encode(), exit_code=NOT_EXECUTABLE)
        if done.timed_out:
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        return ExecResult(stdout=done.stdout_bytes, stderr=done.stderr_bytes, exit_code=done.exit_code)

    def supports_pty(self) -> bool:
        """The SDK's name for commands that outlast a tool call. Here they have pipes in place of a terminal."""
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        try:
            with _reporting_loss(command):
                process = await self._sandbox.spawn(
                    argv, cwd=self.state.manifest.root, env=self._env, timeout=timeout or None, user=_name(user)
                )
        except MurError as error:
            return PtyExecUpdate(None, error.message.encode(), NOT_EXECUTABLE, None)
        self._commands[number := next(self._numbers)] = _RunningCommand(process, has_input=tty)
        if not tty:
            await process.stdin.close()
        wait = clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        return await self._update(number, wait, max_output_tokens)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        command = self._resolve_pty_session_entry(pty_processes=self._commands, session_id=session_id)
        if chars == "\x03":  # with no terminal, these two keys would be mere bytes
            await command.process.signal("SIGINT")
        elif chars and not command.has_input:
            raise RuntimeError("stdin is not available for this process")  # the SDK knows it by these words
        elif chars:
            with suppress(BrokenPipeError):
                await command.process.stdin.write(chars.removesuffix("\x04"))
                if chars.endswith("\x04"):
                    await command.process.stdin.close()
        wait = resolve_pty_write_yield_time_ms(yield_time_ms=int((yield_time_s or 0) * 1000), input_empty=not chars)
        return await self._update(session_id, wait, max_output_tokens)

    async def _update(self, number: int, milliseconds: int, max_tokens: int | None) -> PtyExecUpdate:
        update = await self._commands[number].update(number, milliseconds, max_tokens)
        if update.process_id is None:
            self._commands.pop(number, None)
        return update

    async def pty_terminate_all(self) -> None:
        while self._commands:
            await self._commands.popitem()[1].kill()

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        inside = await self._validate_path_access(path)
        try:
            return io.BytesIO(await self._sandbox.read_file(inside, user=_name(user)))
        except FileNotFoundError as error:
            raise WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (OSError, MurError) as error:
            raise WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        inside = await self._validate_path_access(path, for_write=True)
        try:
            await self._sandbox.write_file(inside, cast(IO[bytes], data), user=_name(user))
        except (OSError, MurError) as error:
            raise WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        root, excluded = self._workspace_root_path(), shlex.split(" ".join(workspace_tar_exclude_args(self)))
        done = await self._sandbox.exec(["tar", *excluded, "-cf", "-", "."], cwd=root, max_output=_MAX_ARCHIVE_BYTES)
        if done.truncated or done.exit_code > 1:  # 1 is for a file that changed as it was read
            reason = f"the workspace is over {_MAX_ARCHIVE_BYTES >> 30} GiB" if done.truncated else done.stderr
            raise WorkspaceArchiveReadError(path=root, context={"reason": reason})
        return io.BytesIO(done.stdout_bytes)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        """The sandbox's own tar unpacks it, so no member can reach this machine."""
        root = self._workspace_root_path()
        done = await self._sandbox.exec(["tar", "-xf", "-"], cwd=root, input=cast(IO[bytes], data))
        if done.exit_code:
            raise WorkspaceArchiveWriteError(path=root, context={"reason": done.stderr})

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        url = urlsplit(await self._sandbox.expose(port))
        return ExposedPortEndpoint(str(url.hostname), url.port or 0)


class MurSandboxClient(BaseSandboxClient[None]):
    """Gives each of the SDK's sessions a sandbox and a trace of its own. The arguments are `murmur.Sandbox`'s."""

    backend_id = "mur"
    supports_default_options = True

    def __init__(
        self,
        *,
        image: str | None = None,
        allow: Sequence[str] | None = None,
        engine: str | None = None,
        manifest: str | PathLike[str] | None = None,
        sessions: str | PathLike[str] | None = None,
        user: str | None = None,
        exposed_ports: Sequence[int] = (),
        url: str | None = None,
        token: str | None = None,
        template: str | None = None,
    ) -> None:
        given: dict[str, Any] = {"image": image, "engine": engine, "manifest": manifest, "sessions": sessions}
        given |= {"user": user, "url": url, "token": token, "template": template}
        if allow is not None:  # on a server, an empty list is not the default
            given["allow"] = allow
        self._make_sandbox = partial(AsyncSandbox, **given)
        self._make_sandbox()  # checks the arguments
        self._exposed_ports = tuple(exposed_ports)
        self._sessions: WeakValueDictionary[uuid.UUID, _Session] = WeakValueDictionary()

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        session_id, manifest = uuid.uuid4(), self._validate_manifest_for_create(manifest or Manifest())
        stored = resolve_snapshot(snapshot, str(session_id))
        return await self.resume(MurSandboxSessionState(session_id=session_id, manifest=manifest, snapshot=stored))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Goes on in the session's sandbox if this client still has it. Otherwise a new one gets the snapshot."""
        state.assert_path_grants_rebound()
        if any(grant.host_path for grant in state.manifest.extra_path_grants):
            raise MurError("E-API-001", "a path grant cannot have a host_path", "use sandbox.mounts in a murmur.yaml")
        state.exposed_ports = self._exposed_ports
        session = self._sessions.setdefault(state.session_id, _Session(state, self._make_sandbox))
        session.state = state
        return self._wrap_session(session)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if inner := self._sessions.pop(session.state.session_id, None):
            await inner.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, MurSandboxSessionState)


def _name(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user


def _without_sudo(command: Sequence[str | Path]) -> tuple[list[str], str | None]:
    """Splits off the user, whom the SDK names by way of sudo. No program in a sandbox can gain privileges."""
    match list(map(str, command)):
        case ["sudo", "-u", user, "--", *argv]:
            return argv, user
        case argv:
            return argv, None


@contextmanager
def _reporting_loss(command: Sequence[str | Path]) -> Iterator[None]:
    """Turns the end of the sandbox into the error that the SDK knows. A bad argument stays a MurError."""
    try:
        yield
    except MurError as error:
        if error.code in _REFUSED_CALL:
            raise
        message = f"{error.code}: {error.message}"
        raise ExecTransportError(command=command, cause=error, message=message, retryable=False) from error
