"""A session's services: their start, their connections, their logs and their end."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from murmur.engines.command import KILLED
from murmur.engines.contract import HOST_IMAGE, Content, ExitInfo
from murmur.engines.host_image import host_mounts
from murmur.engines.services import service_runner
from murmur.errors import MurError, Notice
from murmur.network.hosts import HOSTNAME_ADDRESS
from murmur.network.steps import POLICY_ONLY, NamedService
from murmur.network.streams import ByteStream
from murmur.progress import working
from murmur.sandbox.core import SandboxCore
from murmur.sandbox.credentials import service_secrets
from murmur.sandbox.logs import KEPT_CHARACTERS, ProgramLog, quoted_ending
from murmur.sandbox.service_plans import ServicePlan
from murmur.sandbox.spec import SandboxPlan
from murmur.threads import together
from murmur.trace import events
from murmur.trace.recorder import Scope, elapsed_ms
from murmur.workspace.folder import SessionFolder
from murmur.workspace.workspace import Filesystem

PROBE_SECONDS = 0.1
# PostgreSQL opens its port a moment before it takes clients, and refuses those that come in between.
GRACE_SECONDS = 0.25
_MORE_MEMORY = "raise capabilities.resources.cgroup_memory_bytes"


class Services:
    """The services of one session. Call `stop_with` whether or not they have started."""

    def __init__(self, services: Sequence[ServicePlan], plan: SandboxPlan, folder: SessionFolder, scope: Scope) -> None:
        self._services = [_Service(each, index, plan, folder, scope) for index, each in enumerate(services)]
        self.routes = {each.host: NamedService(each.ports, each.connect) for each in self._services}

    async def start_with(self, sandbox: SandboxCore) -> None:
        """Starts a sandbox and the services at once, and returns when all are ready. Raises the first failure."""
        await together(sandbox.start(), *(each.start() for each in self._services))
        for service in self._services:
            sandbox.watch(service.report_exit)

    async def stop_with(self, sandbox: SandboxCore) -> None:
        """Returns when a sandbox and the services are gone."""
        stopping = asyncio.gather(*(each.stop() for each in self._services))
        try:
            await sandbox.runtime.stop()
        finally:
            await stopping


class _Service:
    """One service, and the empty sandbox through whose runtime the host connects to it."""

    def __init__(
        self, service: ServicePlan, index: int, session: SandboxPlan, folder: SessionFolder, scope: Scope
    ) -> None:
        self.host, self.ports = service.host, service.ports
        self._service, self._session, self._scope = service, session, scope
        self._secrets = service_secrets(session.capsule)
        self._log = ProgramLog(folder, self._secrets, f"service-{service.host}")
        self._ending = ""  # of its log
        self._runner = service_runner(session.engine, service.spec, session.notify)
        self._companion = self._plan_companion(f"{session.name}-service{index}", folder)
        self._has_companion = asyncio.Event()
        self._running: asyncio.Task[ExitInfo] | None = None
        self._removing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Returns when all its ports take connections. Raises MurError if it exits first, or takes too long."""
        self._started = time.monotonic()
        self._running = asyncio.create_task(self._run())
        readiness = asyncio.create_task(self._until_ready())
        try:
            with working(self._session.notify, f"starting the service {self.host}"):
                await asyncio.wait([self._running, readiness], return_when=asyncio.FIRST_COMPLETED)
        finally:
            readiness.cancel()
            await asyncio.gather(readiness, return_exceptions=True)
        if self._running.done():
            try:
                exit_info = self._running.result()
            except MurError as error:
                raise self._error(error.code, error.message, error.hint) from None
            how, hint = self._record_exit(exit_info)
            raise self._error("E-RUN-017", f"{how} before it was ready{quoted_ending(self._ending)}", hint)
        readiness.result()
        self._record("ready")

    async def connect(self, port: int) -> ByteStream:
        """Connects to one of its ports. Raises OSError.

        It is dialled at its host name's address, as another machine would. So a server that listens only on 127.0.0.1
        stays private, as do those that the images of some databases run while they initialise.
        """
        if not self._running or self._running.done() or self._removing:
            raise OSError("the service is not running")
        try:
            return await self._companion.runtime.dial(HOSTNAME_ADDRESS, port)
        except ConnectionError:
            raise OSError("the service refused the connection") from None

    async def report_exit(self) -> None:
        """Waits for it to exit, and tells the user. The session goes on, and the service is not started again."""
        assert self._running
        try:
            exit_info = await asyncio.shield(self._running)
        except MurError as error:
            exit_info = ExitInfo(diagnostics=error.message)
        how, hint = self._record_exit(exit_info)
        self._session.notify(Notice("warning", f"the service {self.host} {how}", hint))
        await self.stop()

    async def stop(self) -> None:
        self._removing = self._removing or asyncio.create_task(self._remove())
        await asyncio.shield(self._removing)

    def _plan_companion(self, name: str, folder: SessionFolder) -> SandboxCore:
        """A sandbox with the session's image and limits, but none of its files, grants or privileges."""
        session = self._session
        capsule = session.capsule.with_only_network([]).amended("sandbox", user=None)
        plan = replace(session, name=name, capsule=capsule, engine=self._runner.engine, steps=POLICY_ONLY)
        mounts = host_mounts() if session.image == HOST_IMAGE else []
        companion = SandboxCore(plan, Filesystem(mounts, PurePosixPath("/tmp"), folder.path, {}), lambda _: None)
        # A server may look up the name that its clients use.
        hosts = companion.gate.loopback.files["/etc/hosts"] + f"{HOSTNAME_ADDRESS} {self.host}\n"
        own = Content(PurePosixPath("/etc/hosts"), hosts.encode())
        spec = companion.spec
        companion.spec = replace(spec, mounts=tuple(own if each.target == own.target else each for each in spec.mounts))
        companion.notify = lambda _: None  # the session's own sandbox gives the same warnings
        return companion

    async def _run(self) -> ExitInfo:
        try:
            return await self._runner.run(self._companion.spec, self._has_companion, self._write)
        finally:
            self._write(b"")

    def _write(self, data: bytes) -> None:
        self._ending = (self._ending + self._log.feed(data))[-KEPT_CHARACTERS:]

    async def _until_ready(self) -> None:
        await self._companion.start()
        self._has_companion.set()
        await self._runner.until_started()  # a busy engine's delay is not the server's
        seconds, port = self._service.ready_seconds, self.ports[0]
        try:
            async with asyncio.timeout(seconds):
                for port in self.ports:
                    while not await self._listens(port):
                        await asyncio.sleep(PROBE_SECONDS)
        except TimeoutError:
            problem = f"did not listen on port {port} within {seconds} s{quoted_ending(self._ending)}"
            hint = "check `port`, and that the server listens on every address; for a slow start, raise `ready_seconds`"
            raise self._error("E-RUN-017", problem, hint) from None
        await asyncio.sleep(GRACE_SECONDS)

    async def _listens(self, port: int) -> bool:
        try:
            probe = await self.connect(port)
        except OSError:
            return False
        with closing(probe), suppress(OSError):
            probe.write_eof()  # or the server would see a reset, and log it
        return True

    async def _remove(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.gather(self._running, return_exceptions=True)
        try:
            await self._runner.stop()  # first, since Podman keeps a container whose namespaces another one uses
        finally:
            await self._companion.close()

    def _record_exit(self, exit_info: ExitInfo) -> tuple[str, str]:
        """Records an exit, and returns a phrase for it and a hint."""
        self._record("exited", exit_code=exit_info.exit_code, oom_killed=exit_info.oom_killed)
        how, hint = f"exited with status {exit_info.exit_code}", f"its output is in the session's {self._log.name}"
        if exit_info.oom_killed:
            how, hint = "ran out of memory", _MORE_MEMORY
        elif exit_info.exit_code == KILLED:  # Podman does not say why
            hint = f"it was killed. If that was for lack of memory, {_MORE_MEMORY}"
        elif exit_info.exit_code is None:
            how = f"was lost ({exit_info.diagnostics or 'its engine gives no reason'})"
        self._log.write(f"[murmur] The service {how}.")
        return self._secrets.mask(how), hint

    def _record(self, state: str, **facts: Any) -> None:
        image, milliseconds = self._service.spec.image, elapsed_ms(self._started)
        self._scope.record(events.Service(name=self.host, image=image, state=state, duration_ms=milliseconds, **facts))

    def _error(self, code: str, problem: str, hint: str | None) -> MurError:
        return self._session.capsule.error(code, self._service.key, self._secrets.mask(problem), hint)
