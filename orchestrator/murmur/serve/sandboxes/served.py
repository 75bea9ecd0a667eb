"""One caller's sandbox on a server, from its start until it is removed."""

import asyncio
import logging
import time
from typing import Literal

from murmur.errors import MurError
from murmur.ids import new_id
from murmur.sandbox import arguments
from murmur.sandbox.credentials import capsule_secrets
from murmur.sandbox.environment import with_variables
from murmur.sandbox.local import LocalSandbox
from murmur.sandbox.remote import wire
from murmur.serve.logs import log, notifier
from murmur.serve.replica import Replica
from murmur.serve.sandboxes.attempts import AttemptSandbox, result_to_wire
from murmur.serve.sandboxes.calls import Call, Calls
from murmur.serve.sandboxes.ceiling import Template
from murmur.serve.sandboxes.pipes import Changed
from murmur.serve.sandboxes.work import CallWork
from murmur.serve.tokens import Caller
from murmur.threads import wait_uninterrupted
from murmur.trace.events import Event, PortExposed, SessionStart
from murmur.trace.recorder import ExitStatus
from murmur.trace.writer import TRACE_FILE
from murmur.workspace.layout import Layout
from murmur.workspace.workspace import WorkspaceSource

TRACE_PIECE_BYTES = 256 << 10  # in an answer that is about something else


class ServedSandbox:
    """A sandbox, its calls and its lifetime. The constructor raises MurError for what the template does not grant.

    Once it has ended, it keeps its place until its caller has taken its trace and its files, and has removed it.
    """

    def __init__(self, caller: Caller, template: Template, settings: wire.Settings, replica: Replica) -> None:
        capsule = template.narrowed(settings)
        self.id = new_id("ses")
        self.caller, self.template = caller, template
        self.status: Literal["starting", "running", "stopping", "ended"] = "starting"
        self.changed = Changed()
        self.calls = Calls(self._explain)
        self.cause: MurError | None = None  # why the server has ended it
        self._settings, self._replica = settings, replica
        self._env = arguments.to_environment(settings.env)
        layout = Layout.plan(capsule, None, start_empty=True, session_id=self.id)
        self._folder = layout.folder
        self._secrets = capsule_secrets(capsule)
        self._labels = {"capsule": template.name, "caller": caller.name, "session_id": self.id}
        self._wanted_at = time.monotonic()
        self._stopping, self._removing = asyncio.Event(), asyncio.Event()
        self._error: wire.Failure | None = None
        self._failed_to_stop = self._has_record = False
        # Volumes would carry one caller's files into another's sandbox.
        source = WorkspaceSource(
            start_empty=True,
            in_image=settings.in_image,
            keeps_volumes=False,
            session_id=self.id,
            keeps_files=settings.keeps_files,
        )
        observers = [self._observe, replica.metrics.observer(template.name), *replica.observers]
        notify = notifier(**self._labels)
        if (attempt := settings.attempt) and attempt.check:
            check = attempt.check.model_copy(update={"timeout": template.timeout(attempt.check.timeout)})
            attempt = attempt.model_copy(update={"check": check})
        self.box = (
            AttemptSandbox(capsule, source, notify, observers, attempt, replica.quotas, caller.name)
            if attempt
            else LocalSandbox(capsule, source, {}, notify, observers)
        )
        self._work = CallWork(self.box, template, settings, layout.workdir)

    def state(self, trace_offset: int | None) -> wire.SandboxState:
        current = {"template": self.template.name, "allow": self.box.allow, "attempt": None}
        result = self.box.result if isinstance(self.box, AttemptSandbox) and self.status == "ended" else None
        return wire.SandboxState(
            id=self.id,
            status=self.status,
            settings=self._settings.model_copy(update=current),
            attempt=result_to_wire(result, self._explain) if result else None,
            error=self._error,
            failed_to_stop=self._failed_to_stop,
            trace=self.trace_piece(trace_offset),
        )

    def trace_piece(self, offset: int | None, most: int = TRACE_PIECE_BYTES) -> wire.TracePiece | None:
        if offset is None:
            return None
        try:
            with open(self._folder / TRACE_FILE, "rb") as file:
                size = file.seek(0, 2)
                file.seek(min(offset, size))
                return wire.TracePiece(offset=offset, data=file.read(most), size=size)
        except OSError:  # its start has not come so far
            return None

    def touch(self) -> None:
        """Lets its lifetime begin again."""
        self._wanted_at = time.monotonic()

    def renew(self, renewal: wire.Renewal) -> None:
        if renewal.lifetime not in (None, self._settings.lifetime):
            self._settings = self._settings.model_copy(update={"lifetime": renewal.lifetime})
            self.changed.notify()
        self.calls.release_unwanted(renewal.calls, self._settings.lifetime)

    async def until_started(self) -> LocalSandbox:
        """Raises MurError if it did not start."""
        await self.changed.until(lambda: self.status != "starting")
        if not self.box.is_up:
            raise self._error.as_mur_error() if self._error else MurError("E-API-002", "the sandbox did not start")
        return self.box

    def begin_call(self, request: wire.AnyCall) -> Call:
        async def work(call: Call) -> None:
            await self.until_started()
            await self._work.do(request, call)

        return self.calls.begin(request, work)

    async def publish(self, published: wire.PublishedPort) -> None:
        async def record() -> None:
            if published.port not in box.core.ports.published_elsewhere:
                box.core.ports.published_elsewhere.add(published.port)
                box.scope.record(PortExposed(port=published.port, host_port=published.host_port))

        box = await self.until_started()
        await box.call(record)

    def stop(self, status: ExitStatus) -> None:
        """Ends the sandbox. `status` is for its trace."""
        if not self._stopping.is_set():
            self.box.exit_status = status
            self._stopping.set()

    def remove(self) -> None:
        self.stop(ExitStatus("ok"))
        self._removing.set()

    def fail(self, cause: MurError) -> None:
        """Ends the sandbox for a reason of the server's, which each call is then told."""
        if not self._stopping.is_set():
            self.cause = cause
            if self.box.is_up:
                self.box.core.stop(ExitStatus("failed", error=cause))
            self.stop(ExitStatus("failed", error=cause))

    def for_caller(self, error: MurError) -> MurError:
        """The error, with none of the server's secrets, and without the folders of its records and manifests."""

        def cleaned(text: str) -> str:
            for folder in (self._folder.parent, self.template.capsule.folder):
                text = text.replace(f"{folder}/", "") if folder.name else text
            return self._secrets.mask(text)

        return MurError(error.code, cleaned(error.message), error.hint and cleaned(error.hint))

    async def run(self, admitted: asyncio.Future[None]) -> None:
        """Runs it until it is removed. Before it sets `admitted`, it raises what `Replica.hold_sandbox` does."""
        uses_model = isinstance(self.box, AttemptSandbox)
        async with self._replica.hold_sandbox(self.caller, self.template.name, self.id, uses_model=uses_model):
            admitted.set_result(None)
            expiring = asyncio.create_task(self._expire())
            try:
                await self._start_and_stop()
                await self._removing.wait()
            finally:
                expiring.cancel()
                await self.calls.close()
                self._work.close()
                if self._has_record:
                    self._replica.records.end(self._folder)

    async def _start_and_stop(self) -> None:
        starting, stopping = asyncio.create_task(self._start()), asyncio.create_task(self._stopping.wait())
        gone = asyncio.create_task(self._until_gone(starting))
        try:
            await asyncio.wait([gone, stopping], return_when=asyncio.FIRST_COMPLETED)
            self._set_status("stopping")
            await self.box.close()
        except Exception as error:
            self._error, self._failed_to_stop = self._explain(error), True
        finally:
            stopping.cancel()
            await wait_uninterrupted(starting, gone)
        if self.box.is_up and self.box.core.exit_status is not self.box.exit_status:
            self.cause = self.cause or self.box.core.exit_status.error
        if self.cause:
            self._error = self._explain(self.cause)
        problem = self._error and self._error.message
        log("sandbox ended", logging.WARNING if problem else logging.INFO, None, cause=problem, **self._labels)
        self._set_status("ended")

    async def _start(self) -> None:
        began = time.monotonic()
        try:
            await self.box.start()
        except Exception as error:
            if not self._stopping.is_set():
                self._error = self._explain(error)
            return
        # Only now: a variable such as BASH_ENV would give its caller the set-up's secrets, hosts and user.
        self.box.core.environment = with_variables(self.box.core.environment, self._env)
        self._replica.metrics.start_seconds.labels(self.template.name).observe(time.monotonic() - began)
        log("sandbox started", logging.INFO, None, **self._labels)
        if self.status == "starting":
            self._set_status("running")

    async def _until_gone(self, starting: asyncio.Task[None]) -> None:
        await asyncio.wait([starting])
        await self.box.until_gone()

    async def _expire(self) -> None:
        while (left := self._wanted_at + (lifetime := self._settings.lifetime) - time.monotonic()) > 0:
            await self.changed.until(lambda: self._settings.lifetime != lifetime, left)
        problem = f"the sandbox's lifetime ran out: the server heard nothing from its caller for {lifetime:g} s"
        self.fail(MurError("E-API-006", problem, "start another, with a longer lifetime"))
        self._removing.set()

    def _observe(self, event: Event) -> None:
        if isinstance(event, SessionStart):
            self._has_record = True
            self._replica.records.begin(self.caller.name, self.template.name, self._folder)

    def _set_status(self, status: Literal["running", "stopping", "ended"]) -> None:
        self.status = status
        self.changed.notify()

    def _explain(self, error: Exception) -> wire.Failure:
        if isinstance(error, MurError):
            return wire.Failure.of(self.for_caller(error))
        if isinstance(error, OSError):
            return wire.Failure.of(error)
        log("an internal error", logging.ERROR, error, **self._labels)
        return wire.Failure(code="E-RUN-001", message="an internal error, which the server's log describes")
