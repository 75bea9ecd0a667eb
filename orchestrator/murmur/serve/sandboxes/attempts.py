"""A sandbox in which the template's own agent works on one task, as `mur eval --url` asks."""

import asyncio
import tempfile
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from murmur.agent.checks import Check
from murmur.errors import MurError, Notify, io_error
from murmur.manifest.capsule import Capsule
from murmur.sandbox import arguments
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.file_records import Record
from murmur.sandbox.local import LocalSandbox
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.remote import wire
from murmur.sandbox.remote.batches import in_batches, in_thread_uninterrupted
from murmur.sandbox.transfer import transfer
from murmur.serve.quotas import Quotas
from murmur.serve.task_environment import MeteredEnvironment
from murmur.session.attempt import Attempt, AttemptResult, run_attempt
from murmur.tasks.task import Task
from murmur.trace.recorder import ExitStatus
from murmur.trace.writer import Observer
from murmur.workspace.workspace import WorkspaceSource


class AttemptSandbox(LocalSandbox):
    """It waits to be given its files. After `begin` the agent works, the check runs, and then it ends.

    The constructor raises MurError for a bad request.
    """

    def __init__(
        self,
        capsule: Capsule,
        source: WorkspaceSource,
        notify: Notify,
        observers: Sequence[Observer],
        asked: wire.Attempt,
        quotas: Quotas,
        caller: str,
    ) -> None:
        super().__init__(capsule, source, {}, notify, [partial(quotas.count_tokens, caller), *observers])
        self.result: AttemptResult | None = None
        self.before_check: Callable[[], Awaitable[object]] | None = None
        self._quotas, self._caller = quotas, caller
        self._has_begun = asyncio.Event()
        self._is_receiving = False
        self._held = ExitStack()
        ids = {"MURMUR_CASE_ID": asked.case_id, "MURMUR_DATASET_ID": capsule.manifest.observability.eval.dataset_id}
        check = asked.check and arguments.to_command_line(asked.check.command, None, None, None, None).command
        self._attempt = Attempt(
            Task(asked.task),
            check=Check(check, asked.check.timeout) if asked.check and check else None,
            hook_variables=arguments.to_environment({name: value for name, value in ids.items() if value}),
            source=source,
            environment=partial(MeteredEnvironment, lambda _: quotas.tokens_error(caller)),
        )

    def takes(self, request: wire.AnyCall) -> bool:
        """The agent's tools may hold the server's variables, so nothing of the caller's runs beside them."""
        if isinstance(request, wire.Fill | wire.BeginAttempt):
            return not self._is_receiving
        return isinstance(request, wire.Changes)

    async def begin(self, check_files: AsyncIterable[bytes]) -> None:
        """Keeps the records of the check's files out of the agent's sight, and lets the agent start."""
        if self._is_receiving:
            raise MurError("E-API-002", "the attempt has begun already")
        self._is_receiving, room = True, self.core.spec.limits.workdir_bytes
        self._check_files = self._held.enter_context(tempfile.TemporaryFile(dir=self._capsule.sessions))  # noqa: SIM115
        async for piece in check_files:
            if (room := room - len(piece)) < 0:
                raise arguments.bad_argument("input", "the check's files are over workdir_max_bytes")
            await in_thread_uninterrupted(partial(self._check_files.write, piece))
        self._has_begun.set()

    async def _live(self, ready: asyncio.Future[None]) -> None:
        async def before_task(core: RecordedSandbox) -> None:
            self.core, self.scope, self.is_up = core, core.recorder.session, True
            ready.set_result(None)
            await self._has_begun.wait()

        attempt = replace(self._attempt, before_task=before_task, before_check=self._prepare_check)
        with self._held:
            result = await run_attempt(self._capsule, attempt, self._notify, self._observers, self._closing)
        if result.error and self._quotas.tokens_error(self._caller):  # which says nothing of the agent
            result = replace(result, fault="mur")
        if not ready.done():
            raise SandboxEndedError(ExitStatus(result.status, error=result.error))
        self.result, self.exit_status = result, self.core.exit_status

    async def _prepare_check(self, core: RecordedSandbox) -> None:
        def refuse(reply: Record) -> None:
            raise io_error(reply.as_error(cwd), f"copy the check's {reply.name} to {cwd}")

        if self.before_check:
            await self.before_check()
        cwd = str(core.filesystem.cwd)
        self._check_files.seek(0)
        records = in_batches(iter(partial(self._check_files.read, wire.MAX_INPUT_BYTES), b""))
        await transfer(core.runtime, ["overlay", cwd], refuse, records)


def result_to_wire(result: AttemptResult, explain: Callable[[MurError], wire.Failure]) -> wire.AttemptResult:
    check = result.check
    same = ("status", "fault", "answer", "turns", "tool_calls", "input_tokens", "output_tokens", "cost_usd", "seconds")
    return wire.AttemptResult(
        error=explain(result.error) if result.error else None,
        check=wire.CheckResult(status=check.status, exit_code=check.exit_code, output=check.output) if check else None,
        done_check_met=result.done_check_met,
        **{name: getattr(result, name) for name in same},
    )
