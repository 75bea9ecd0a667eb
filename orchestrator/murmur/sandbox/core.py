"""The one sandbox. Sessions, the Python API, hooks and `mur doctor` all start theirs with `SandboxCore`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from murmur.engines.command import Command
from murmur.engines.contract import Bind, Mount
from murmur.engines.runtime import RuntimeClient
from murmur.errors import MurError, io_error
from murmur.network import java, trust
from murmur.network.batcher import NetworkEventBatcher, Sink
from murmur.network.gate import Gate
from murmur.sandbox.accounts import USER_VARIABLES, is_same_user, user_name
from murmur.sandbox.credentials import likely_credentials
from murmur.sandbox.environment import command_environment
from murmur.sandbox.file_records import file_records
from murmur.sandbox.root_quota import watch_root
from murmur.sandbox.spec import SandboxPlan, generated_files, runtime_settings, sandbox_spec
from murmur.sandbox.time_zone import time_zone
from murmur.sandbox.transfer import put
from murmur.trace.events import Shell
from murmur.trace.recorder import ExitStatus, Scope
from murmur.workspace.workspace import Filesystem
from murmur_sandbox.protocol import Run

if TYPE_CHECKING:
    from murmur.sandbox.storage.fill import SentFiles

T = TypeVar("T")

_APT_CONFIG = "/etc/murmur-apt.conf"  # apt reads none of the variables that name a bundle of certificates


class SandboxEndedError(MurError):
    """Work was refused or cut short, because its sandbox has been stopped or has failed."""

    def __init__(self, exit_status: ExitStatus) -> None:
        cause = exit_status.error or MurError("E-API-002", "the sandbox is closed", "start a new one")
        super().__init__(cause.code, cause.message, cause.hint)
        self.exit_status = exit_status


class SandboxCore:
    """A sandbox behind its gate: it starts commands there, and cuts its users' work short when it ends.

    Call `close` whether or not `start` has succeeded.
    """

    def __init__(self, plan: SandboxPlan, filesystem: Filesystem, record: Sink) -> None:
        self.storage: SentFiles | None = None  # once it has started, if any of its files were sent
        self.plan = plan
        self.capsule, self.secrets, self.notify = plan.capsule, plan.secrets, plan.notify
        self.filesystem = filesystem
        # Nothing says which command made a connection, so whoever is at work points this at its own scope.
        self.record_connection = record
        self.environment: dict[str, str] = {}  # of its commands, once it has started
        self.runtime = RuntimeClient(plan.engine)
        self.batcher = NetworkEventBatcher(lambda: self.record_connection)
        self.gate = Gate(plan.capsule.setup_policy, self.batcher, self.runtime.dial, plan.steps, plan.notify)
        self._may_connect = bool(plan.capsule.setup_policy.entries or plan.steps.approver or plan.steps.handlers)
        bundle = self.gate.trust.bundle if self._may_connect else None
        self._trusted = {trust.BUNDLE_PATH: bundle, java.TRUST_STORE_PATH: java.trust_store(bundle)} if bundle else {}
        if bundle and plan.capsule.manifest.sandbox.user:
            self._trusted[_APT_CONFIG] = f'Acquire::https::CaInfo "{trust.BUNDLE_PATH}";\n'.encode()
        self._generated = generated_files(plan, filesystem, self.gate.loopback, self._trusted)
        self.spec = sandbox_spec(plan, filesystem, self._generated)
        self._commands: dict[Command, None] = {}  # the recorded ones that are open, oldest first
        self._watchers: list[asyncio.Task[None]] = []
        self._supervised: set[asyncio.Task[Any]] = set()
        self._interruption: ExitStatus | None = None

    @property
    def is_healthy(self) -> bool:
        """Whether it has been neither stopped nor lost."""
        return not self._interruption and not self.runtime.is_lost

    async def start(self) -> None:
        """Returns when commands can run. Raises MurError, and runs nothing, if it cannot be isolated."""
        plan, loopback = self.plan, self.gate.loopback
        self._send_files()
        settings = runtime_settings(plan, self.filesystem, loopback, self.spec, self._generated)
        await self.runtime.start(self.spec, settings, self.gate)
        for warning in self.runtime.warnings():
            self.notify(warning)
        self.watch(self.runtime.until_lost)
        self.watch(self.gate.watch)
        if self.spec.user:
            self.watch(lambda: watch_root(self.runtime, self.spec.limits.workdir_bytes))
        ours = {"TZ": time_zone(), **self.filesystem.variables, **self._user_variables(), **loopback.variables}
        ours |= await self._client_variables()
        self.environment = command_environment(self.capsule, self.runtime.environment, ours, self.secrets)

    def choose_user(self, user: str | None) -> str | None:
        """The `Run.user` for a caller who names this one, or none. Raises MurError if there can be no such user."""
        if self.spec.user:
            return user or self.spec.user
        if user and not is_same_user(user, own := self.plan.engine.user):
            problem = f"user: this sandbox has only the user {user_name(own[0])} ({own[0]}), and not {user!r}"
            raise MurError("E-API-003", problem, "for several users, start it with user= or sandbox.user")
        return None

    def environment_for(self, user: str | None, environment: Mapping[str, str]) -> dict[str, str]:
        """Returns `environment` for a `Run.user`. The runtime gives any other user its own HOME and name."""
        dropped = () if user in (None, self.spec.user) else USER_VARIABLES
        return {name: value for name, value in environment.items() if name not in dropped}

    def spawn(
        self,
        run: Run,
        line: str,
        scope: Scope,
        *,
        background: bool = False,
        amend: Callable[[Shell], Shell] = lambda event: event,
    ) -> Command:
        """Starts a command, which is recorded as `line` when it is closed, or when the sandbox is.

        `amend` may add to its event. Raises ValueError for a command line that is too long. Our own programs, tools and
        hooks are in the trace under other events, so those are started with `runtime.run`.
        """

        def record() -> None:
            del self._commands[command]
            given = [*likely_credentials(run.env)]  # the recorder masks all else, and does not know of these
            event = amend(command.event(self.secrets.mask_command(line, given) if given else line))
            scope.record(replace(event, stopped=True) if background and not command.exited else event)

        command = self.runtime.run(run)
        command.on_close = record
        self._commands[command] = None
        return command

    async def supervise(self, work: Coroutine[Any, Any, T]) -> T:
        """Does the work in a task of its own. If the sandbox ends, cancels that and raises SandboxEndedError."""
        if self._interruption:
            work.close()
            raise SandboxEndedError(self._interruption)
        caller, task = asyncio.current_task(), asyncio.create_task(work)
        assert caller
        cancellations = caller.cancelling()
        self._supervised.add(task)
        try:
            return await task
        except asyncio.CancelledError:
            if self._interruption and caller.cancelling() == cancellations:
                raise SandboxEndedError(self._interruption) from None
            raise
        finally:
            self._supervised.discard(task)

    def watch(self, watcher: Callable[[], Awaitable[None]]) -> None:
        """Runs `watcher` until the sandbox closes. If it raises, the sandbox has failed."""

        async def watch() -> None:
            try:
                await watcher()
            except Exception as error:
                self.stop(self.explain(error))

        self._watchers.append(asyncio.create_task(watch()))

    def stop(self, why: ExitStatus | None = None) -> None:
        """Cancels the work that is under way, and refuses more. The sandbox stays until it is closed."""
        if not self._interruption:
            self._interruption = why or ExitStatus("canceled")
            for task in self._supervised:
                task.cancel()

    def explain(self, error: BaseException) -> ExitStatus:
        """What it means for the sandbox that its work was ended by this exception."""
        if isinstance(error, SandboxEndedError):
            return error.exit_status
        if isinstance(error, asyncio.CancelledError):
            return self._interruption or ExitStatus("canceled")
        if not isinstance(error, MurError):
            error = MurError("E-RUN-001", f"an internal error: {error!r}")
        return ExitStatus("failed", error=error)

    async def settle(self) -> None:
        """Records the connections that are closing, and the repeats that were only counted."""
        await self.gate.settle()
        self.batcher.flush()

    async def disconnect(self) -> None:
        """Ends all work and every connection, and records them. Nothing more is heard from the sandbox."""
        for watcher in self._watchers:
            watcher.cancel()
        self.stop()
        self.runtime.disconnect()
        if self._supervised:
            await asyncio.wait(self._supervised)
        await self.gate.close()
        for command in list(self._commands):
            command.close()
        self.batcher.flush()

    async def close(self) -> None:
        """Returns when the sandbox and everything in it is gone."""
        try:
            await self.disconnect()
        finally:
            await self.runtime.stop()

    def _is_sent(self, mount: Mount) -> bool:
        """Whether a mount's files cross the channel. Those that root could write to are never the host's own."""
        if self.plan.engine.shares_disk:
            return bool(self.spec.user) and isinstance(mount, Bind) and mount.writable
        return self.plan.engine.name != "kubernetes"

    def _withheld(self) -> Collection[Path]:
        """The host's paths that are never sent."""
        return ()

    def _send_files(self) -> None:
        if any(map(self._is_sent, self.spec.mounts)):
            from murmur.sandbox.storage.fill import SentFiles  # most sandboxes never need it
            from murmur.sandbox.storage.plan import StoragePlan

            plan = StoragePlan(self.spec.mounts, self._is_sent, self._withheld())
            self.storage = SentFiles(plan, None if self.spec.user else self.plan.engine.user, self.notify)
            self.spec = replace(self.spec, mounts=plan.mounts, storage=self.storage)

    def _user_variables(self) -> dict[str, str]:
        if self.spec.user:
            return {name: value for name, value in self.runtime.environment.items() if name in USER_VARIABLES}
        uid = self.plan.engine.user[0]
        variables = {"USER": user_name(uid), "LOGNAME": user_name(uid)}
        if uid == 0:  # with no capabilities, it cannot give files to the owners that an archive names
            variables["TAR_OPTIONS"] = "--no-same-owner"
        return variables

    async def _client_variables(self) -> dict[str, str]:
        """Points TLS clients at the host's certificates, and Java at the proxy.

        A JVM announces its options at each start, so it gets none where there is nothing to reach.
        """
        if not self._may_connect:
            return {}
        placed = {path: await self._place(path, data) for path, data in self._trusted.items()}
        variables = dict.fromkeys(trust.VARIABLES, placed[trust.BUNDLE_PATH]) if placed else {}
        if _APT_CONFIG in placed:
            variables["APT_CONFIG"] = _APT_CONFIG
        return variables | {java.OPTIONS_VARIABLE: java.java_options(placed.get(java.TRUST_STORE_PATH))}

    async def _place(self, path: str, data: bytes) -> str:
        """Returns where a file is in the sandbox. If it did not start with one at `path`, that is sent first."""
        if path in self._generated:
            return path
        try:
            await put(self.runtime, f"/tmp{path}", file_records("", data))
        except OSError as error:
            raise io_error(error, f"write /tmp{path} in the sandbox") from None
        return f"/tmp{path}"
