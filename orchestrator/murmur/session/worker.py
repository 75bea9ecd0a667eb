"""The one task worker. Sessions, `mur exec` and a rig's stubs all give their tasks to an agent through it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from murmur.agent.contract import Agent, TaskContext
from murmur.errors import MurError
from murmur.tasks.outcome import Outcome
from murmur.tasks.queue import QueuedTask, TaskQueue
from murmur.tasks.task import File, Task
from murmur.trace import events
from murmur.trace.recorder import ExitStatus, Recorder, Scope, TaskScope
from murmur.trace.traceparent import Traceparent


class TaskEnvironment:
    """Prepares for each task and collects its results, such as a sandbox's files. This base class does nothing."""

    def begin(self, task: Task, scope: Scope) -> None:
        """Prepares for a task that is about to run."""

    def attach(self, files: tuple[File, ...]) -> None:
        """Gives the running task the files that its caller has sent. Raises MurError."""

    def quota_error(self, task: Task) -> MurError | None:
        """Says why the task's caller may make no more model calls, or returns None."""
        return None

    async def end(self, task: Task, outcome: Outcome) -> tuple[tuple[File, ...], list[str]]:
        """Returns the files that the task has made, and notes for its caller on those that are missing."""
        return (), []


def _with_files(text: str, queued: QueuedTask, environment: TaskEnvironment) -> str:
    """Attaches the files that have come for a running task. Returns their message's text, which tells of a failure."""
    try:
        environment.attach(queued.take_files())
    except MurError as error:
        return f"{text}\n\nThe attached files were lost: {error.message}"
    return text


@dataclass(frozen=True)
class _FollowUps:
    """The `FollowUps` of a running task."""

    queued: QueuedTask
    environment: TaskEnvironment
    mask: Callable[[str], str]

    def __bool__(self) -> bool:
        return bool(self.queued.unread)

    def take(self) -> str:
        text = "\n\n".join(self.queued.unread)
        self.queued.unread.clear()
        return self.mask(_with_files(text, self.queued, self.environment))


class TaskWorker:
    """Gives a queue's tasks to an agent, one at a time. It records each, and tells the queue how it ended."""

    def __init__(
        self,
        queue: TaskQueue,
        agent: Agent,
        recorder: Recorder,
        environment: TaskEnvironment,
        *,
        joins_traces: bool = False,
    ) -> None:
        """With `joins_traces`, a task's spans go into its caller's trace, and not into one of their own."""
        self._queue = queue
        self._agent = agent
        self._recorder = recorder
        self._environment = environment
        self._joins_traces = joins_traces
        self._running: TaskScope | None = None

    async def run_task(self, queued: QueuedTask) -> Outcome:
        """Runs one task, records it, and reports its outcome to the queue.

        If this raises, the session is ending, and must call `record_unfinished`.
        """
        mask = self._recorder.secrets.mask
        task = replace(queued.task, text=mask(queued.task.text))
        scope = self._running = self._record_start(task)
        chain = (*(task.envelope.chain if task.envelope else ()), self._queue.id)
        follow_ups, quota_error = _FollowUps(queued, self._environment, mask), self._environment.quota_error
        context = TaskContext(scope, scope, partial(self._ask, queued), chain, follow_ups, partial(quota_error, task))
        outcome = Outcome("canceled") if queued.status.is_final else await self._run(queued, task, context)
        await self._agent.on_task_end(task, context, outcome)
        files, notes = await self._environment.end(task, outcome)
        self._running = None
        scope.end(outcome)
        unread = f"it ended before it had read {len(queued.unread)} of its messages" if queued.unread else ""
        note = "; ".join(filter(None, [outcome.problem, unread, *notes]))
        self._queue.finish(queued, outcome.state, mask(outcome.answer), mask(note), files)
        return outcome

    def record_unfinished(self, exit_status: ExitStatus) -> None:
        """Closes the queue, and ends in the trace the running task and each message that was accepted after it."""
        self._queue.close()
        if scope := self._running:
            self._running = None
            scope.end(exit_status)
        for task in (queued.task for queued in self._queue.waiting):
            if task.envelope:
                self._record_start(task).end(
                    ExitStatus("failed" if exit_status.error else "canceled", error=exit_status.error)
                )

    async def _run(self, queued: QueuedTask, task: Task, context: TaskContext) -> Outcome:
        """Runs the agent in an asyncio task of its own, so that a caller can cancel it and not the session."""
        self._environment.begin(task, context.scope)
        self._environment.attach(queued.take_files())
        working = asyncio.create_task(self._agent.run(task, context))
        try:
            self._queue.begin(queued, on_cancel=lambda: working.cancelling() or working.cancel())
            return await working
        except asyncio.CancelledError:
            if (serving := asyncio.current_task()) and serving.cancelling():
                raise
            return Outcome("canceled")
        finally:
            queued.is_ending = True
            working.cancel()

    async def _ask(self, queued: QueuedTask, question: str) -> str:
        reply = await self._queue.ask(queued, question)
        return _with_files(reply, queued, self._environment)

    def _record_start(self, task: Task) -> TaskScope:
        parent = None
        if envelope := task.envelope:
            parent = Traceparent.parse(envelope.traceparent)
            received = events.A2aTaskReceived(
                task_id=task.id,
                context_id=task.context_id,
                message_id=envelope.message_id,
                traceparent_from_caller=envelope.traceparent,
                caller=envelope.caller or None,
            )
            self._recorder.session.record(received)
        event = events.TaskStart(
            task_id=task.id,
            context_id=task.context_id,
            source=task.source,
            message_parts_bytes=len(task.text.encode(errors="replace")),
            trace_id=parent.trace_id if parent and self._joins_traces else None,
            parent_trace_id=parent.trace_id if parent else None,
            parent_span_id=parent.span_id if parent else None,
        )
        return self._recorder.start_task(event, task.text)
