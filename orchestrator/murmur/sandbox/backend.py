"""What `AsyncSandbox` hands its calls to, once it has checked their arguments: a sandbox here, or on a server."""

import asyncio
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from murmur.engines.command import Writer
from murmur.engines.contract import ImageInfo
from murmur.errors import MurError, log_notice
from murmur.network.entries import PolicyEntry
from murmur.sandbox.arguments import CommandLine, Pieces
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.process import RunningCommand
from murmur.threads import in_thread, wait_uninterrupted
from murmur.trace.recorder import ExitStatus
from murmur.workspace.workspace import Workspace

_log = logging.getLogger("murmur.sandbox")
_log.addHandler(logging.NullHandler())  # or Python would print warnings on stderr
notify_logger = partial(log_notice, _log)


@dataclass(frozen=True)
class CommandEnd:
    """How a command ended. The fields are those of `ExecResult`."""

    exit_code: int
    timed_out: bool
    truncated: bool
    denied: list[str]
    oom_killed: bool


class Backend(ABC):
    """One sandbox, from its start to its end. That whole life is one task, and each call ends when it does."""

    def __init__(self) -> None:
        self.exit_status = ExitStatus("ok")  # what its user says of its own work; set it before `close`
        self._life: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self.is_up = False  # whether it ever was

    @property
    def is_closing(self) -> bool:
        return self._closing.is_set()

    async def start(self) -> None:
        """Returns when commands can run."""
        if self._life or self._closing.is_set():
            raise MurError("E-API-002", "a sandbox can be started only once", "make a new one")
        ready = asyncio.get_running_loop().create_future()
        # In a task of its own, so that it is taken down in order whatever becomes of the caller's.
        self._life = asyncio.create_task(self._live(ready))
        try:
            await asyncio.wait([ready, self._life], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._life.cancel()
            await wait_uninterrupted(self._life)
            raise
        if not ready.done():
            raise (None if self._life.cancelled() else self._life.exception()) or SandboxEndedError(self.exit_status)

    async def close(self) -> None:
        """Returns when the sandbox is gone and its trace is complete. Raises MurError if its last checks fail."""
        self._check_loop()
        self._closing.set()
        if not self._life or self._life.done():
            return
        if not self.is_up and not self._life.cancelling():
            self._life.cancel()
        await wait_uninterrupted(self._life)
        if not self._life.cancelled():
            self._life.result()

    async def until_gone(self) -> None:
        if self._life:
            await asyncio.wait([self._life])

    async def apply(self, *, ignored: bool, force: bool) -> list[str]:
        """Brings the changes in the copy of the user's folder into that folder, and returns their paths."""
        from murmur.workspace.copies.apply import apply_session

        self._check_started()
        workspace, awaits_apply = self._user_workspace()
        if not workspace:
            hint = "pass workdir and copy=True, or take the files with download()"
            raise MurError("E-API-002", "the sandbox has no workdir to apply its work to", hint)
        if not workspace.is_copy:
            return []
        assert self._life
        if not self._life.done():
            self._check_loop()
            try:
                await self.pull_workspace()
            except SandboxEndedError:
                await self.until_gone()  # it is bringing the last of its work to the host
        place = workspace.layout.workdir, workspace.layout.session_id
        ignored = ignored or not awaits_apply  # such a copy stands for work in place
        return await in_thread(partial(apply_session, *place, notify_logger, with_ignored=ignored, force=force))

    def _check_started(self) -> None:
        if not self.is_up:
            problem = "the sandbox did not start" if self._life and self._life.done() else "the sandbox is not started"
            raise MurError("E-API-002", problem, "use it in a `with` block, or call start()")

    def _check_loop(self) -> None:
        if self._life and not self._life.done() and self._life.get_loop() is not asyncio.get_running_loop():
            raise MurError("E-API-002", "the sandbox belongs to another event loop", "from threads, use murmur.Sandbox")

    @abstractmethod
    async def _live(self, ready: asyncio.Future[None]) -> None:
        """The sandbox's whole life. It sets `is_up` and `ready` once calls may come, and lasts until `_closing`."""

    @abstractmethod
    def _user_workspace(self) -> tuple[Workspace | None, bool]:
        """The workspace, if it is made from a folder of the user's, and whether the user asked for a copy."""

    @property
    @abstractmethod
    def session_id(self) -> str: ...

    @property
    @abstractmethod
    def trace(self) -> Path: ...

    @property
    @abstractmethod
    def allow(self) -> list[str]: ...

    @abstractmethod
    async def run(self, line: CommandLine, cap: int, stdin: Pieces | None, out: Writer, err: Writer) -> CommandEnd:
        """Runs a command to its end. Of an output that is over `cap`, only the two ends are passed on."""

    @abstractmethod
    async def spawn(self, line: CommandLine) -> RunningCommand: ...

    @abstractmethod
    async def read_file(self, path: str, max_bytes: int, user: str | None, write: Writer) -> None: ...

    @abstractmethod
    async def write_file(self, path: str, content: Pieces, user: str | None) -> None: ...

    @abstractmethod
    async def upload(self, source: Path, target: str, user: str | None) -> None: ...

    @abstractmethod
    async def download(self, source: str, target: Path, user: str | None) -> None: ...

    @abstractmethod
    async def expose(self, port: int) -> str: ...

    @abstractmethod
    async def set_allow(self, wanted: list[PolicyEntry]) -> None: ...

    @abstractmethod
    async def image_info(self) -> ImageInfo: ...

    @abstractmethod
    async def pull_workspace(self) -> None:
        """Makes this machine's folder for the workspace hold what the sandbox sees there now."""

    @abstractmethod
    async def fork(self) -> Self:
        """Starts another like it, on a copy of its working folder."""

    @abstractmethod
    async def detach(self) -> None: ...


def no_folder_to_fork() -> MurError:
    hint = "start another sandbox, and move the files with download() and upload()"
    return MurError("E-API-002", "a sandbox with in_image has no working folder to fork", hint)
