"""An attempt: one task, run in a private copy and then judged by a check. Any number may run at once."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from murmur.agent.checks import Check, CheckResult, deliver_files, kill_processes, lacks_program, run_check
from murmur.agent.contract import AgentStartError
from murmur.drivers.error_responses import is_context_overflow
from murmur.drivers.messages import DriverError
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.manifest.capsule import Capsule
from murmur.sandbox.recorded import RecordedSandbox
from murmur.session.control.server import ControlServer
from murmur.session.launch import LaunchOptions, launch
from murmur.session.session import Session
from murmur.session.task_environment import CapsuleEnvironment
from murmur.tasks.outcome import Outcome
from murmur.tasks.queue import TaskQueue
from murmur.tasks.store import TaskStore
from murmur.tasks.task import Task
from murmur.threads import in_thread, wait_uninterrupted
from murmur.trace import events
from murmur.trace.recorder import StatusName
from murmur.trace.writer import Observer
from murmur.workspace.copies.work import CopyWork
from murmur.workspace.snapshots.line_counts import LineCounts
from murmur.workspace.workspace import WorkspaceSource

Fault = Literal["mur", "provider"]
Step = Callable[[RecordedSandbox], Awaitable[None]]

CHECK_LOG = "check"

_LIMIT_CODES = ("E-RUN-011", "E-RUN-013")  # of a sandbox that its own commands have ended


@dataclass(frozen=True)
class Attempt:
    """What to attempt. With no `folder` to copy, the workspace is fresh."""

    task: Task
    folder: Path | None = None
    check: Check | None = None
    system_prompt: str | None = None  # in place of the manifest's
    hook_variables: Mapping[str, str] = field(default_factory=dict)  # which the agent does not see
    keep_copy: bool = True  # if not, only its changes are kept, without what git ignores
    keep_commits: bool = True  # as a branch of the folder's repository, where later attempts can read them
    number: int | None = None  # among several at the same task; its commands find it in MURMUR_ATTEMPT
    # For a server, whose caller has the files:
    source: WorkspaceSource | None = None  # in place of a copy of `folder`
    before_task: Step | None = None  # it has the sandbox to itself, after set-up
    before_check: Step | None = None  # the same, once the agent's processes are gone
    environment: Callable[[RecordedSandbox], CapsuleEnvironment] = CapsuleEnvironment


@dataclass(frozen=True)
class AttemptResult:
    """How an attempt went, with its secrets masked. One whose launch was refused has no session."""

    session_id: str | None = None
    folder: Path | None = None  # the session's
    status: StatusName = "canceled"
    error: MurError | None = None
    fault: Fault | None = None  # whose failure it was, if not the agent's own
    check: CheckResult | None = None
    done_check: Mapping[str, Any] | None = None  # as in `task_end`
    answer: str = ""
    turns: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    seconds: float = 0  # of the agent's work alone
    files: list[str] = field(default_factory=list)  # that the agent changed in the copy
    lines: LineCounts | None = None  # the size of those changes
    branches: tuple[str, ...] = ()

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def done_check_met(self) -> bool | None:
        """None if no done check has run."""
        return self.done_check["met"] if self.done_check else None

    @property
    def branch(self) -> str | None:
        """The branch with the commit that the agent ended on."""
        return next(iter(self.branches), None)

    @property
    def passed(self) -> bool:
        """Whether the check passed or, with none, the agent finished and left no done check failing."""
        return self.check.status == "pass" if self.check else self.status == "ok" and self.done_check_met is not False


async def run_attempt(
    capsule: Capsule,
    attempt: Attempt,
    notify: Notify,
    observers: Sequence[Observer] = (),
    stop: asyncio.Event | None = None,
) -> AttemptResult:
    """Runs an attempt. A failure is in the result, and is not raised.

    Setting `stop` ends it as canceled. That returns, as a cancellation is raised, only once the sandbox is gone.
    """
    run = _AttemptRun(capsule, attempt, notify, observers)
    if stop and stop.is_set():
        return run.result
    running, stopped = asyncio.create_task(run.run()), asyncio.create_task((stop or asyncio.Event()).wait())
    try:
        await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        (run.session.stop if run.session else running.cancel)()
        await wait_uninterrupted(running)
    if not running.cancelled():
        running.result()
    return run.result


class _AttemptRun:
    """One run of an attempt. `result` holds what is known so far."""

    def __init__(self, capsule: Capsule, attempt: Attempt, notify: Notify, observers: Sequence[Observer]) -> None:
        self.result = AttemptResult(check=CheckResult("not_run") if attempt.check else None)
        self.session: Session | None = None
        self._capsule = capsule.on_free_ports().amended("lifecycle", task_acceptance="none", after_task="exit")
        self._attempt, self._notify, self._observers = attempt, notify, [self._observe, *observers]
        self._work: CopyWork | None = None
        self._has_task = False  # whether the agent has been given it
        self._lacked_program = False  # the check's, before the agent could have removed it

    async def run(self) -> None:
        attempt = self._attempt
        copy = WorkspaceSource(attempt.folder, copy=attempt.folder is not None, returns_commits=attempt.keep_commits)
        options = LaunchOptions(
            workspace=attempt.source or copy,
            environment=attempt.environment,
            system_prompt=attempt.system_prompt,
            tasks=[Task(attempt.task.text, file=attempt.task.file)],
        )
        try:
            with closing(TaskStore(None)) as store:
                async with launch(self._capsule, options, TaskQueue(store), self._notify, self._observers) as session:
                    self.session = session
                    await self._run_session(session)
        except MurError as error:
            self._fail(error, "mur")
        except OSError as error:  # such as too many open files, with many at once
            self._fail(io_error(error, "run the attempt"), "mur")
        await self._finish_work()

    async def _run_session(self, session: Session) -> None:
        sandbox, layout = session.sandbox, session.sandbox.layout
        number = self._attempt.number
        variables = {"MURMUR_ATTEMPT": str(number)} if number else {}
        sandbox.hook_variables = self._attempt.hook_variables
        self._update(session_id=layout.session_id, folder=layout.folder)

        def on_ready() -> None:
            self._work = CopyWork(layout.workdir, layout.session_id) if layout.has_user_folder else None

        async def prepare() -> None:
            if self._attempt.before_task:
                await self._attempt.before_task(sandbox)
            if check := self._attempt.check:
                self._lacked_program = await lacks_program(sandbox, check)

        async with ControlServer(sandbox) as control:
            control.open()
            judge = partial(self._judge, sandbox)
            outcome = await session.run(
                on_ready, before_tasks=prepare, after_tasks=judge, variables=variables, attempt=number
            )
        if not isinstance(sandbox.exit_status, Outcome):  # the session was cut short, during the task or after it
            self._update(status=outcome.status)
            if error := outcome.error:
                self._fail(error, None if self._has_task and error.code in _LIMIT_CODES else "mur")
        for notice in sandbox.workspace.exit_notices:
            if notice.level == "warning":
                self._notify(notice)

    async def _judge(self, sandbox: RecordedSandbox, outcome: Outcome) -> None:
        """Takes the agent's outcome, and runs the check unless the agent had no fair chance."""
        if error := outcome.error:
            is_ours = isinstance(error, AgentStartError)
            is_providers = isinstance(error, DriverError) and not is_context_overflow(error.message)
            self._fail(error, "provider" if is_providers else "mur" if is_ours else None)
        self._update(status=outcome.status, answer=sandbox.secrets.mask(outcome.answer))
        if not (check := self._attempt.check) or self.result.fault:
            return
        await kill_processes(sandbox)
        if self._work:
            await sandbox.pull_workspace()
            await in_thread(self._work.pause)
        try:
            if self._attempt.before_check:
                await self._attempt.before_check(sandbox)
            await deliver_files(sandbox, check.files)
        except MurError as error:
            self._update(error=self._masked(error), fault="mur")
            result = CheckResult("error", stderr=sandbox.secrets.mask(error.message))
        else:
            result = await run_check(sandbox, check)
        if self._lacked_program and result.could_not_find(check.argv[0]):
            hint = "put it in the image, or install it with sandbox.setup"
            missing = MurError("E-RUN-007", f"the check's program {check.argv[0]} is not in the sandbox", hint)
            self._update(error=self._masked(missing), fault="mur")
            result = replace(result, status="error")
        self._update(check=result)
        sandbox.open_log(CHECK_LOG).write(result.output)
        facts = result.event_fields(with_output=sandbox.recorder.capture == "content")
        sandbox.recorder.session.record(events.Check(command=check.command, outcome=result.status, **facts))
        if self._work:
            await kill_processes(sandbox)
            await sandbox.pull_workspace()
            await in_thread(self._work.resume)

    async def _finish_work(self) -> None:
        if not self._work:
            return
        try:
            files, lines = await in_thread(partial(self._work.finish, keep_copy=self._attempt.keep_copy))
            self._update(files=files, lines=lines)
        except MurError as error:
            self._notify(Notice("warning", f"its changes may include the check's: {error.message}", error.hint))

    def _observe(self, event: events.Event) -> None:
        match event:
            case events.TaskStart():
                self._has_task = True
            case events.Inference(cost_usd=float(usd)):
                self._update(cost_usd=round((self.result.cost_usd or 0) + usd, 9))
            case events.TaskEnd():
                self._update(seconds=event.duration_ms / 1000, done_check=event.done_check)
            case events.Commits():
                self._update(branches=event.branches)
            case events.SessionEnd():
                names = ("turns", "tool_calls", "input_tokens", "output_tokens")
                self._update(**{name: getattr(event, f"total_{name}") for name in names})

    def _fail(self, error: MurError, fault: Fault | None) -> None:
        self._update(status="failed", error=self._masked(error), fault=fault)

    def _masked(self, error: MurError) -> MurError:
        """A copy that holds no secret, and no traceback, which would keep its whole session in memory."""
        mask = self.session.sandbox.secrets.mask if self.session else str
        return MurError(error.code, mask(error.message), error.hint and mask(error.hint))

    def _update(self, **values: Any) -> None:
        self.result = replace(self.result, **values)
