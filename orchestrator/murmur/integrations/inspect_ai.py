"""The sandbox `mur` for Inspect AI, which finds this module by its entry point.

docs/guides/frameworks.md is its manual.
"""

import asyncio
import errno
import logging
import os
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, overload

from inspect_ai.log import transcript
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from murmur import AsyncSandbox, MurError

MANIFEST_FILE = "murmur.yaml"
NOT_EXECUTABLE = 126  # as an exit code
ROOM_SECONDS = 2  # between two tries at a server that has no room

_log = logging.getLogger(__name__)


class MurServer(BaseModel, frozen=True, extra="forbid"):
    """The configuration for sandboxes on a `mur serve --sandboxes`. The fields are `murmur.Sandbox`'s arguments.

    It has no token, since Inspect writes it to its log. That comes from MURMUR_A2A_TOKEN.
    """

    url: str
    template: str | None = None
    image: str | None = None
    user: str | None = None
    allow: tuple[str, ...] | None = None


def _server_of(config: SandboxEnvironmentConfigType | None) -> MurServer | None:
    """MURMUR_SERVER moves a task that names no server to one, as `inspect eval --sandbox` has no way to."""
    if isinstance(config, MurServer):
        return config
    if not (url := os.environ.get("MURMUR_SERVER")):
        return None
    if config is not None:
        problem = f"MURMUR_SERVER is set, and a server cannot be given the task's {config}"
        raise MurError("E-API-001", problem, "name a template or an image of the server's with MurServer, or unset it")
    return MurServer(url=url, template=os.environ.get("MURMUR_TEMPLATE") or None)


def _make_sandbox(config: SandboxEnvironmentConfigType | None) -> AsyncSandbox:
    """The sandbox for a manifest, a Dockerfile, or nothing. Unless a manifest decides, commands run as root."""
    if server := _server_of(config):
        return AsyncSandbox(**server.model_dump(exclude_none=True))
    if config is None:
        return AsyncSandbox(user="root")
    name = Path(config).name if isinstance(config, str) else ""
    if not name or "compose" in re.split(r"[-_.]", name):
        hint = f"give it a {MANIFEST_FILE} or a Dockerfile"
        raise MurError("E-API-001", f"the sandbox mur cannot be configured by {name or type(config).__name__}", hint)
    if "dockerfile" in name.lower().split("."):
        return AsyncSandbox(dockerfile=str(config), user="root")
    return AsyncSandbox(manifest=str(config))


async def _start_sandbox(config: SandboxEnvironmentConfigType | None) -> AsyncSandbox:
    """With no configuration, it does without root where the only image is `host`, as under bubblewrap."""
    if server := _server_of(config):
        return await _start_when_there_is_room(server)
    try:
        return await _make_sandbox(config).start()
    except MurError as error:
        if config is not None or error.code not in ("E-ENG-001", "E-ENG-003"):  # no Docker, or it refuses root
            raise
        refusal = error
    async with AsyncExitStack() as held:
        sandbox = await held.enter_async_context(AsyncSandbox())
        if (await sandbox.image_info()).name != "host":  # then root should have worked, and samples must not differ
            raise refusal
        held.pop_all()
    return sandbox


async def _start_when_there_is_room(server: MurServer) -> AsyncSandbox:
    """Inspect may run more samples at once than the token's quota or the server has room for."""
    has_waited = False
    while True:
        try:
            return await _make_sandbox(server).start()
        except MurError as error:
            if error.code != "E-API-007":
                raise
            if not has_waited:
                _log.warning("a sample waits for its sandbox: %s", error.message)
        has_waited = True
        await asyncio.sleep(ROOM_SECONDS)


@sandboxenv(name="mur")
class MurSandboxEnvironment(SandboxEnvironment):
    """Gives each sample a sandbox and a trace of its own."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self._sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return [MANIFEST_FILE, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> MurServer:
        return MurServer(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 4 * (os.cpu_count() or 1)

    def default_polling_interval(self) -> float:
        return 0.2  # a command takes milliseconds

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Raises for a bad configuration once, before any sample starts."""
        _make_sandbox(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sandbox = await _start_sandbox(config)
        transcript().info({"session_id": sandbox.session_id, "trace": str(sandbox.trace)}, source="mur")
        return {"default": cls(sandbox)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(MurSandboxEnvironment).close()

    async def close(self) -> None:
        await self._sandbox.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,  # noqa: A002
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        cap = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            with _inspect_errors():
                done = await self._sandbox.exec(
                    cmd, cwd=cwd or None, env=env, input=input, timeout=timeout or None, max_output=cap, user=user
                )
        except ValueError as error:  # a model may write any command, and should hear why it was not run
            return ExecResult(success=False, returncode=NOT_EXECUTABLE, stdout="", stderr=f"{error}\n")
        if done.timed_out:
            output = done.stdout + done.stderr
            raise SandboxTimeoutError("The command ran past its deadline.", output, reason="command")
        if (done.exit_code, done.stderr) == (NOT_EXECUTABLE, f"{cmd[0]}: {os.strerror(errno.EACCES)}\n"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(success=not done.exit_code, returncode=done.exit_code, stdout=done.stdout, stderr=done.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _inspect_errors():
            await self._sandbox.write_file(file, contents, user=user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        try:
            with _inspect_errors():
                data = await self._sandbox.read_file(
                    file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE, user=user
                )
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return data.decode() if text else data


@contextmanager
def _inspect_errors() -> Iterator[None]:
    """Turns our errors into those that Inspect knows."""
    try:
        yield
    except MurError as error:
        if error.code == "E-API-001":
            raise ValueError(error.message) from None
        if error.code == "E-API-003":
            raise SandboxUserUnsupportedError(f"{error.message}; set sandbox.user in a {MANIFEST_FILE}") from None
        raise SandboxUnavailableError(f"{error.code}: {error.message}") from error
