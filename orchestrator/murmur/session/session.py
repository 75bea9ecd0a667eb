"""A capsule's session: its agent works through a queue of tasks, in one sandbox."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from murmur.agent.contract import SessionAgent
from murmur.errors import MurError, Notice
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.recorded import RecordedSandbox
from murmur.session.task_environment import CapsuleEnvironment
from murmur.session.worker import TaskWorker
from murmur.tasks.outcome import Outcome
from murmur.tasks.queue import QueuedTask, TaskQueue


class Session:
    """One launch of a capsule. It takes tasks from its queue until its lifecycle ends it, or it is stopped."""

    def __init__(
        self,
        sandbox: RecordedSandbox,
        agent: SessionAgent,
        queue: TaskQueue,
        environment: CapsuleEnvironment,
        first_task_seconds: float,
    ) -> None:
        """`first_task_seconds` is how long a capsule that does not sleep waits for a task."""
        manifest = sandbox.capsule.manifest
        self.sandbox = sandbox
        self.agent = agent
        self._queue = queue
        self.sleeps = manifest.lifecycle.after_task == "sleep"
        self._first_task_seconds = first_task_seconds
        self._environment = environment
        joins_traces = manifest.observability.propagation == "w3c"
        self._worker = TaskWorker(queue, agent, sandbox.recorder, self._environment, joins_traces=joins_traces)

    @property
    def is_healthy(self) -> bool:
        """Whether it is yet to end, and has lost no sandbox."""
        return self.sandbox.is_healthy and self.agent.is_healthy

    def stop(self) -> None:
        self.sandbox.stop()

    async def run(
        self,
        on_ready: Callable[[], object] = lambda: None,
        *,
        before_tasks: Callable[[], Coroutine[Any, Any, None]] | None = None,
        after_tasks: Callable[[Outcome], Coroutine[Any, Any, None]] | None = None,
        variables: Mapping[str, str] = {},
        attempt: int | None = None,
    ) -> Outcome:
        """Runs the session, and returns when the trace is closed and the sandbox is gone.

        `on_ready` is called once tasks can start. Tasks that have not ended with the session stay in the queue, for its
        owner to abandon. `before_tasks` has the sandbox to itself after set-up, and `after_tasks` once the agent has
        finished. Every command is given the `variables`. `attempt` is the session's number among several at one task.
        """
        sandbox, start = self.sandbox, replace(self.agent.describe(), attempt=attempt)
        async with aclosing(self.agent):
            with suppress(SandboxEndedError):
                async with sandbox.running(start, self._worker.record_unfinished, variables):
                    if before_tasks:
                        await sandbox.supervise(before_tasks())
                    sandbox.exit_status = outcome = await sandbox.supervise(self._serve(on_ready))
                    if after_tasks:
                        await sandbox.supervise(after_tasks(outcome))
        outcome = Outcome.of(sandbox.exit_status)
        self._environment.write_result(outcome)  # again, now that nothing in the sandbox can replace it
        return outcome

    async def _serve(self, on_ready: Callable[[], object]) -> Outcome:
        outcome = Outcome("ok")
        async with self.agent.running(self.sandbox, lambda: outcome):
            on_ready()
            try:
                while queued := await self._next_task():
                    outcome = await self._worker.run_task(queued)
                    if not self.sleeps and not self._queue.waiting:
                        break
            finally:
                self._queue.close()
        return outcome

    async def _next_task(self) -> QueuedTask | None:
        """Waits for a task. Returns None when a sleeping capsule is told to stop, which is how it is meant to end."""
        seconds = None if self.sleeps or self._queue.waiting else self._first_task_seconds
        if seconds:
            self.sandbox.notify(Notice("note", f"no task was given; waiting {seconds:g} s for a message"))
        try:
            async with asyncio.timeout(seconds):
                return await self._queue.take()
        except TimeoutError:
            hint = "pass --task, or allow longer with MURMUR_A2A_TIMEOUT_SECS"
            raise MurError("E-RUN-007", f"no task arrived within {seconds:g} s", hint) from None
        except asyncio.CancelledError as stop:
            if self.sleeps and self.sandbox.explain(stop).status == "canceled":
                return None
            raise
