"""Routes a served capsule's messages to their contexts, and its queries to their tasks."""

import logging
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from murmur.a2a.errors import Code, RpcError
from murmur.a2a.service import QueueService, check_takes_message
from murmur.ids import id_timestamp_ms, new_id
from murmur.manifest.capsule import Capsule
from murmur.sandbox.credentials import capsule_secrets
from murmur.serve.context import ContextPlan
from murmur.serve.logs import log
from murmur.serve.metrics import Metrics
from murmur.serve.pool import ContextPool
from murmur.serve.task_store import PersistentTaskStore
from murmur.tasks.queue import TaskQueue
from murmur.tasks.task import IncomingMessage, TaskStatus
from murmur.trace.writer import Observer


class CapsuleService:
    """The `TaskService` of one served capsule. Each context of each caller has a queue and a session of its own."""

    def __init__(
        self,
        capsule: Capsule,
        url: str,
        pool: ContextPool,
        metrics: Metrics,
        observers: Sequence[Observer],
        idle_seconds: int,
    ) -> None:
        name = self._name = capsule.manifest.name
        self.store = PersistentTaskStore(name, self._report)
        self._pool = pool
        self._metrics = metrics
        observers = [metrics.observer(name), *observers]
        self.plan = ContextPlan(capsule, capsule_secrets(capsule), url, self.store, metrics, observers, idle_seconds)
        self._sessionless = QueueService(TaskQueue(self.store), capsule.manifest.lifecycle)  # for tasks with no session
        metrics.add_capsule(name)
        metrics.sessions.labels(name).set_function(lambda: pool.sessions(name))
        metrics.warm.labels(name).set_function(lambda: pool.warm(name))
        metrics.open_tasks.labels(name).set_function(lambda: pool.open_tasks(name))

    def submit(self, message: IncomingMessage) -> TaskStatus:
        caller = message.envelope.caller
        if earlier := self.store.find_by_message(caller, message.envelope.message_id):
            return earlier
        context_id = message.context_id or new_id("ctx")
        if message.task_id:
            named = self.find(caller, message.task_id)
            check_takes_message(named, message)
            context_id = named.context_id
        message, key = replace(message, context_id=context_id), (self._name, caller, context_id)
        context = next((each for each in self._pool.find(key) if each.is_open), None)
        if reason := self._pool.rejection_reason(message, context):
            status = TaskStatus(new_id("tsk"), context_id, "rejected", note=reason)
        elif message.task_id and not context:
            raise RpcError(Code.UNSUPPORTED, "the task's session is ending")
        else:
            status = (context or self._pool.open(key, self.plan)).submit(message)
        if status.state == "rejected":
            self._report(caller, status)
        return status

    def find(self, caller: str, task_id: str | None) -> TaskStatus:
        return self._sessionless.find(caller, task_id)

    def follow(self, caller: str, status: TaskStatus) -> AsyncGenerator[TaskStatus]:
        return self._service_of(caller, status).follow(caller, status)

    def cancel(self, caller: str, task_id: str) -> TaskStatus:
        return self._service_of(caller, self.find(caller, task_id)).cancel(caller, task_id)

    def _service_of(self, caller: str, status: TaskStatus) -> QueueService:
        contexts = self._pool.find((self._name, caller, status.context_id))
        return next((each.service for each in contexts if status.task_id in each.queue.open), self._sessionless)

    def _report(self, caller: str, status: TaskStatus) -> None:
        self._metrics.tasks.labels(self._name, status.state).inc()
        if status.state != "rejected" and (arrived := id_timestamp_ms(status.task_id)):
            self._metrics.task_seconds.labels(self._name).observe(status.changed - arrived / 1000)
        log(
            f"task {status.state}",
            logging.WARNING if status.state in ("failed", "rejected") else logging.INFO,
            capsule=self._name,
            caller=caller,
            context_id=status.context_id,
            task_id=status.task_id,
            note=status.note,
        )
