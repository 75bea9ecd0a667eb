"""The `Agent` that is a program of its own: it is started once for each task, and its exit ends that."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing

from murmur.agent.checks import NOT_FOUND
from murmur.agent.contract import AgentStartError, TaskContext
from murmur.agent.conversation.history import History
from murmur.agent.done_check import DoneChecker
from murmur.agent.external.launcher import AgentLauncher
from murmur.agent.external.output import AgentOutput, JsonLinesOutput, TextOutput
from murmur.agent.gateway.task_traffic import TaskTraffic
from murmur.agent.transcript import text_message
from murmur.drivers.cleaning import quote
from murmur.drivers.messages import DriverError, Message
from murmur.engines.command import Command, OutputBuffer
from murmur.errors import MurError
from murmur.manifest.agent import TASK_MARK
from murmur.sandbox.limit_notes import limit_notes
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.transfer import pieces
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import Task
from murmur.text import cut_middle, stderr_tail
from murmur.trace.events import SessionStart
from murmur.trace.recorder import ExitStatus
from murmur_sandbox.protocol import Run

STDERR_BYTES = 8 << 10
HISTORY_CHARACTERS = 64 << 10


class ExternalAgent:
    """The `SessionAgent` of a capsule that names an `agent`.

    A task that continues a conversation resumes the agent's own, if this sandbox holds that. Otherwise the earlier
    tasks and answers are put before its text.
    """

    is_healthy = True
    skills = 0

    def __init__(self, launcher: AgentLauncher, history: History) -> None:
        self.model = launcher.model or ""
        self.tool_names = launcher.tool_names
        self._launcher = launcher
        self._history = history
        self._conversations: dict[str, str] = {}  # the agent's own ids, by the id of the last answer in each

    def describe(self) -> SessionStart:
        return self._launcher.describe()

    @asynccontextmanager
    async def running(self, sandbox: RecordedSandbox, exit_status: Callable[[], ExitStatus]) -> AsyncIterator[None]:
        self._sandbox = sandbox
        self._log = sandbox.open_log("agent")
        async with self._launcher.running(sandbox):
            yield

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        try:
            await self._launcher.source.begin_task(task)
        except DriverError as error:
            return Outcome("failed", error=error)
        recalled = await self._history.recall(task)
        messages, text, outcome = list(recalled), task.text, Outcome("canceled")
        done_check = DoneChecker(self._sandbox, context.task, self.describe().max_turns)
        try:
            while (latest := await self._answer(messages, text, context)).status == "ok":
                feedback = None if context.follow_ups else await done_check.review(latest.answer)
                if not feedback and not context.follow_ups:
                    break
                text = feedback or context.follow_ups.take()
            outcome = done_check.settle(latest)
            return outcome
        finally:
            if not self._history.is_threaded:
                self._conversations.clear()
            self._history.keep(task, outcome.status, messages, recalled, 0)

    async def on_task_end(self, task: Task, context: TaskContext, outcome: Outcome) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def _answer(self, messages: list[Message], text: str, context: TaskContext) -> Outcome:
        """Has the agent answer one message, and adds both to `messages`."""
        preset, secrets = self._launcher.preset, self._sandbox.secrets
        output = JsonLinesOutput(preset) if preset else TextOutput(secrets)
        conversation = self._conversations.pop(messages[-1].id, "") if messages else ""
        given = text if conversation else _with_history(messages, text)
        messages.append(text_message("user", text))
        outcome = await self._work(given, conversation, output, context)
        messages.append(text_message("assistant", secrets.mask(outcome.result_text)))
        if outcome.status == "ok":
            self._conversations[messages[-1].id] = output.conversation
        return outcome

    async def _work(self, text: str, conversation: str, output: AgentOutput, context: TaskContext) -> Outcome:
        launcher, sandbox, stderr = self._launcher, self._sandbox, OutputBuffer(0, STDERR_BYTES)
        invocation = launcher.for_task(text, conversation)
        reads_task = not any(TASK_MARK in word for word in launcher.agent.command or ())
        run = Run(invocation.argv, sandbox.environment | invocation.variables, has_input=reads_task)

        async def on_stdout(data: bytes) -> None:
            await output.write(data)
            if sandbox.recorder.capture == "content" and not launcher.preset:  # a preset's only repeats the trace
                self._log.feed(data)

        async def on_stderr(data: bytes) -> None:
            await stderr.write(data)
            self._log.feed(data)

        await sandbox.check()
        async with launcher.task(context) as traffic:
            try:
                command = sandbox.spawn(run, invocation.line, context.task)
            except ValueError as why:
                hint = f"leave {TASK_MARK} out of agent.command, and the task comes on stdin"
                return Outcome("failed", error=AgentStartError(f"the agent cannot be started: {why}", hint))
            with closing(command):
                stdin = pieces([text.encode(errors="replace")]) if reads_task else None
                until_exit = command.communicate(on_stdout, on_stderr, stdin)
                stopped = await launcher.supervise(command, until_exit, traffic, is_attended=False)
                self._log.feed(b"")
                await traffic.close()
        await sandbox.check()
        answer = traffic.last_reply if launcher.agent.answer == "reply" else output.answer
        if stopped:
            if stopped.status == "failed" and traffic.last_failure:
                launcher.source.note_failure(traffic.last_failure)
            return Outcome(stopped.status, answer, error=stopped.error)
        error = self._failure(command, output, traffic, stderr.text(sandbox.secrets))
        if error and traffic.last_failure:
            launcher.source.note_failure(traffic.last_failure)
        return Outcome("failed" if error else "ok", answer, error=error)

    def _failure(self, command: Command, output: AgentOutput, traffic: TaskTraffic, stderr: str) -> MurError | None:
        """Why the task has failed, if it has. Many agents exit with 0 after their model has refused them."""
        name, is_preset = self._launcher.agent.name, self._launcher.preset
        if not command.exit_code and not (output.failure if is_preset else traffic.last_failure):
            return None
        problem = f"{name} exited with {command.exit_code}" if command.exit_code else f"{name} failed"
        if said := traffic.last_failure or (output.failure if output.has_ended or not stderr.strip() else None):
            problem += f": {quote(said, self._sandbox.secrets)}"
        else:
            problem += _stderr_summary(stderr) or stderr_tail(output.answer)
        notes = list(limit_notes(self._sandbox.plan, command.exited, stderr)) if command.exited else []
        if command.exit_code == NOT_FOUND:
            notes.append("Put it in the image, or install it with sandbox.setup.")
        hint = " ".join(notes) or (f"see {self._sandbox.layout.folder / self._log.name}" if stderr.strip() else None)
        if traffic.last_failure:
            return DriverError(problem, hint)
        if command.exit_code == NOT_FOUND and not traffic.context.task.spent.turns:
            return AgentStartError(problem, hint)
        return MurError("E-RUN-007", problem, hint)


def _stderr_summary(stderr: str) -> str:
    """The end of stderr, for an error message. A program may follow its error with its usage, or with a stack."""
    last, error = stderr_tail(stderr), stderr_tail("\n".join(re.findall(r"(?im)^[\w.]*error\b.*", stderr)))
    return f"{error} … {last.removeprefix(': ')}" if error and error != last else last


def _with_history(earlier: Sequence[Message], text: str) -> str:
    """A task's text, after what was said before it."""
    said = [f"<{each.role}>\n{each.text}\n</{each.role}>" for each in earlier if each.role != "tool" and each.text]
    if not said:
        return text
    return "Our conversation so far:\n" + cut_middle("\n".join(said), HISTORY_CHARACTERS) + f"\n\n{text}"
