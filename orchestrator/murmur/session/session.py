"""One session: a sandbox, its gate and its record, from the first event to the last, whatever happens."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import replace

from murmur.engines.choice import open_engine
from murmur.engines.contract import Engine
from murmur.engines.sandbox import Sandbox
from murmur.errors import MurError, Notice
from murmur.network import trust
from murmur.network.gate import Gate
from murmur.network.ledger import Ledger
from murmur.secrets import Secrets
from murmur.session.credentials import capsule_secrets, secret_variables, secret_warnings
from murmur.session.environment import command_environment, user_name, withheld_variables
from murmur.session.files.ferry import Ferry
from murmur.session.files.filesystem import Filesystem
from murmur.session.files.folder import SessionFolder
from murmur.session.files.views import surprises
from murmur.session.layout import Layout
from murmur.session.logs import ProgramLog
from murmur.session.outcome import Outcome
from murmur.session.plan import SessionPlan
from murmur.session.record import Record
from murmur.session.setup import Setup
from murmur.session.spans import exporting
from murmur.session.spec import runtime_settings, sandbox_spec, wanted_image, within_reach
from murmur.threads import in_thread
from murmur.trace.events import SessionStart
from murmur.trace.writer import TraceWriter

POLL_SECONDS = 1


@asynccontextmanager
async def open_session(plan: SessionPlan) -> AsyncIterator["Session"]:
    """If the launch is refused, nothing is left behind. Once this yields, call `run`."""
    capsule, notify = plan.capsule, plan.notify
    layout, secrets = Layout.plan(capsule, plan.workdir), capsule_secrets(capsule)
    for warning in (*secret_warnings(capsule), *withheld_variables(capsule, secrets), *surprises(capsule, layout)):
        notify(warning)
    wanted = wanted_image(capsule, secrets)
    async with exporting(capsule, layout, notify) as exporters:
        with closing(await open_engine(capsule.manifest.sandbox, notify)) as engine, ExitStack() as held:
            image = await engine.prepare(wanted)
            capsule = within_reach(capsule, layout, engine, notify)
            plan = replace(plan, capsule=capsule, observers=[*plan.observers, *exporters])
            yield Session(plan, layout, secrets, engine, image, held)


class Session:
    def __init__(
        self, plan: SessionPlan, layout: Layout, secrets: Secrets, engine: Engine, image: str, held: ExitStack
    ) -> None:
        capsule = self.capsule = plan.capsule
        self.layout, self.secrets, self.notify = layout, secrets, plan.notify
        self._engine = engine
        self.filesystem = Filesystem(plan, layout, secrets, image, held)
        self.folder = held.enter_context(closing(SessionFolder(layout)))
        try:
            writer = held.enter_context(closing(TraceWriter(layout.folder, layout.session_id, plan.observers)))
            mounts = self.filesystem.mount()
        except MurError:
            shutil.rmtree(layout.folder, ignore_errors=True)  # no sandbox has seen it
            raise
        self.record = Record(writer, capsule.manifest.trace.mode, secrets)
        self.writer = writer
        self.ledger = Ledger(self.record.current_sink)
        self.sandbox = Sandbox(engine)
        self.gate = Gate(capsule.setup_policy, self.ledger, self.sandbox.dial)
        bundle = trust.host_bundle(plan.notify) if capsule.setup_policy.entries else None
        self._ferry = None if engine.shares_disk else Ferry(self.sandbox, self.folder, layout, plan.notify)
        bundle_path = f"/tmp{trust.BUNDLE_PATH}" if self._ferry else trust.BUNDLE_PATH  # too big for a Pod's spec
        if self._ferry and bundle:
            self._ferry.add(bundle_path, bundle)
        self._trust = dict.fromkeys(trust.VARIABLES if bundle else (), bundle_path)
        self.spec = sandbox_spec(capsule, layout, engine, image, mounts, self.gate.loopback, bundle)
        self.environment: dict[str, str] = {}
        self.sandboxes = [self.sandbox]  # its hooks add theirs
        self._watchers: list[asyncio.Task[None]] = []
        self._working: asyncio.Task[Outcome] | None = None
        self._interruption: Outcome | None = None

    async def run(self, start: SessionStart, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Starts the sandbox and does the work. When this returns, the trace is closed and the sandbox is gone."""
        self.record.start_session(self._describe(start))
        self._working = asyncio.create_task(self._start_then(work))
        outcome = Outcome("canceled")
        try:
            outcome = await self._working
        except BaseException as error:
            outcome = self.explain(error)
            if not isinstance(error, MurError) and not self._interruption:
                raise
        finally:
            try:
                await self._close(outcome)
            finally:
                await self.sandbox.stop()
        if retain := self.capsule.manifest.trace.retain:
            from murmur.session.files.retention import apply_retention

            await in_thread(
                lambda: apply_retention(self.layout.folder, self.capsule.manifest.name, retain, self.notify)
            )
        return outcome

    @property
    def is_sound(self) -> bool:
        """Whether it is yet to end, and has lost no sandbox."""
        has_ended = self._interruption or (self._working and self._working.done())
        return not has_ended and not any(sandbox.is_lost for sandbox in self.sandboxes)

    def stop(self) -> None:
        self._interrupt(Outcome("canceled"))

    def explain(self, error: BaseException) -> Outcome:
        """What it means that the work was ended by this exception."""
        if isinstance(error, asyncio.CancelledError):
            return self._interruption or Outcome("canceled")
        if not isinstance(error, MurError):
            error = MurError("E-RUN-001", f"an internal error: {error!r}")
        return Outcome("failed", error=error)

    def open_log(self, name: str) -> ProgramLog:
        return ProgramLog(self.folder, self.secrets, name)

    async def check(self) -> None:
        """Call it around each command. Raises MurError if the workdir is over its limit, or no longer protected."""
        await asyncio.sleep(0)  # a stop that was asked for takes effect here
        await self.filesystem.check()
        if self._ferry:
            await self._ferry.deliver()

    async def collect(self) -> None:
        """Makes the host's `out/` hold what the sandbox's does."""
        if self._ferry:
            await self._ferry.collect()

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
            engine=self._engine.name,
            image=self.spec.image,
            network_allow=tuple(grants.network.allow),
        )

    async def _start_then(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        if self._interruption:
            return self._interruption
        await self.filesystem.begin()
        self._watch(self._poll)
        self.folder.log("bootstrap.log", f"starting {self.spec.image} on {self._engine.name}")
        settings = runtime_settings(self.capsule, self.layout, self.gate.loopback, self.spec)
        await self.sandbox.start(self.spec, settings, self.gate)
        self.folder.log("bootstrap.log", "the sandbox is ready")
        self._watch(self.sandbox.watch)
        self._watch(self.gate.watch)
        if self.filesystem.is_writable and not self.sandbox.can_write:
            hint = "run mur as its owner: in a sandbox, not even root overrides a file's mode"
            self.notify(Notice("warning", f"commands cannot write to {self.layout.cwd}", hint))
        ours = {"USER": user_name(self._engine.user[0])} | self.filesystem.variables
        ours |= self.gate.loopback.variables | self._trust
        self.environment = command_environment(self.capsule, self.sandbox.environment, ours, self.secrets)
        self.environment |= secret_variables(self.capsule, for_agent=True)
        if self._ferry:
            await self._ferry.deliver()
        if self.capsule.manifest.sandbox.setup.run:
            await self._set_up()
        outcome = await work()
        await self.collect()
        return outcome

    async def _set_up(self) -> None:
        """Afterwards its processes are gone, its connections are closed, and its hosts are out of reach."""
        setup = Setup(self.capsule, self.sandbox, self.record, self.open_log("setup"), self.secrets, self.notify)
        self.record.in_setup = True
        await setup.run(self.environment | secret_variables(self.capsule, for_agent=False))
        self.sandbox.purge()
        await self.gate.settle()
        await self.gate.narrow(self.capsule.policy)
        self.ledger.flush()
        self.record.in_setup = False

    async def _poll(self) -> None:
        while True:
            await self.filesystem.check()
            await self.sandbox.until_busy()  # with no process in it, nothing can write or read
            await asyncio.sleep(POLL_SECONDS)

    def _watch(self, watcher: Callable[[], Awaitable[None]]) -> None:
        async def watch() -> None:
            try:
                await watcher()
            except Exception as error:
                self._interrupt(self.explain(error))

        self._watchers.append(asyncio.create_task(watch()))

    def _interrupt(self, outcome: Outcome) -> None:
        if not self._interruption:
            self._interruption = outcome
            if self._working:
                self._working.cancel()

    async def _close(self, outcome: Outcome) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        self.sandbox.disconnect()
        await self.gate.close()
        self.ledger.flush()
        if outcome.problem:
            self.folder.log("bootstrap.log", self.secrets.mask(outcome.problem))
        try:
            if self.filesystem.has_an_ending:  # otherwise the trace need not wait for the engine
                await self.sandbox.stop()
                await self.filesystem.end(self.record)
        finally:
            self.record.end_session(outcome)
