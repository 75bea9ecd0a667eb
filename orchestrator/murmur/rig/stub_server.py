"""The A2A port of a member that is not a capsule. It gives that member tokens, faults and a trace like any other's."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from murmur.a2a.access import Access
from murmur.a2a.card import Card
from murmur.a2a.client import Client, PeerError
from murmur.a2a.listener import Listener
from murmur.a2a.peers import Peer
from murmur.a2a.service import QueueService
from murmur.agent.contract import TaskContext
from murmur.errors import MurError
from murmur.ids import new_id
from murmur.manifest.capsule import bare_capsule
from murmur.manifest.schema import Lifecycle
from murmur.rig.endpoints import MemberEndpoint
from murmur.rig.faults import inject_fault
from murmur.rig.plan import QUEUE_DEPTH
from murmur.rig.schema import Condition
from murmur.secrets import Secrets
from murmur.session.worker import TaskEnvironment, TaskWorker
from murmur.tasks.outcome import Outcome
from murmur.tasks.queue import TaskQueue
from murmur.tasks.store import TaskStore
from murmur.tasks.task import CHAIN_HEADER, Task
from murmur.trace.events import SessionStart
from murmur.trace.recorder import ExitStatus, Recorder
from murmur.trace.writer import Observer, TraceWriter

Respond = Callable[[Task, TaskContext], Awaitable[str]]  # answers a task, or raises MurError


def stub(replies: Sequence[str]) -> Respond:
    """Returns a responder that gives these replies in turn, and then starts again."""
    upcoming = cycle(replies)

    async def respond(task: Task, context: TaskContext) -> str:
        return next(upcoming)

    return respond


def forward(peer: Peer) -> Respond:
    """Returns a responder that sends each task to `peer`, and relays the peer's questions and their replies."""
    mask = Secrets([peer.token]).mask
    contexts: dict[tuple[str, str], str] = {}  # the agent's own, by the caller and its context

    async def respond(task: Task, context: TaskContext) -> str:
        headers = {"traceparent": context.task.traceparent, CHAIN_HEADER: ",".join(context.chain)}
        text, context_key, status = task.text, (task.caller, task.context_id), None
        async with aclosing(Client(peer)) as client:
            try:
                while True:
                    asking = status.task_id if status else None
                    status = await client.send(
                        new_id("msg"), text, context_id=contexts.get(context_key), task_id=asking, headers=headers
                    )
                    contexts[context_key] = status.context_id
                    status = await client.wait(status)
                    if status.state != "input-required":
                        break
                    text = await context.ask(mask(status.note))
            except PeerError as error:
                raise PeerError(mask(error.message), error.hint) from None
            finally:
                if status:
                    await client.abandon(status)
        if status.state != "completed":
            raise PeerError(mask(status.note) or f"the task is {status.state}")
        return mask(status.answer)

    return respond


class StubServer:
    """The `Agent` of a member that is not a capsule. Like a capsule, it works on one task at a time."""

    def __init__(self, name: str, kind: str, respond: Respond, condition: Condition) -> None:
        self._start = SessionStart(capsule_name=name, capsule_version=kind)
        self._respond = respond
        self._condition = condition

    async def serve(
        self, endpoint: MemberEndpoint, folder: Path, observers: Sequence[Observer], on_ready: Callable[[], object]
    ) -> None:
        """Serves A2A calls until it is cancelled, and writes its trace to `folder`."""
        with closing(TraceWriter(folder, folder.name, observers)) as writer, closing(TaskStore(None)) as store:
            recorder = Recorder(writer, "meta", Secrets())
            queue = TaskQueue(store)
            service = QueueService(queue, store, Lifecycle(task_acceptance="queue", queue_depth=QUEUE_DEPTH))
            worker = TaskWorker(queue, self, recorder, TaskEnvironment())
            card = Card(bare_capsule(self._start.capsule_name).manifest, [])
            recorder.start_session(self._start)
            async with Listener(endpoint.port, Access(endpoint.tokens)).serving(card, service):
                try:
                    on_ready()
                    while True:
                        await worker.run_task(await queue.take())
                finally:
                    queue.abandon("canceled", "the rig was stopped")
                    worker.record_unfinished(ExitStatus("canceled"))
                    recorder.end_session(ExitStatus("ok"))

    async def run(self, task: Task, context: TaskContext) -> Outcome:
        try:
            await inject_fault(self._condition)
            answer = await self._respond(task, context)
            while context.follow_ups:
                answer = await self._respond(replace(task, text=context.follow_ups.take()), context)
            return Outcome("ok", answer)
        except MurError as error:
            return Outcome("failed", error=error)

    async def on_task_end(self, task: Task, context: TaskContext, outcome: Outcome) -> None:
        """Does nothing, since only a capsule has hooks."""
