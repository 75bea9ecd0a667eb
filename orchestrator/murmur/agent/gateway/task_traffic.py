"""One task's requests to its model: what they leave in the trace, and the limits at which they stop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple

from murmur.agent.contract import TaskContext
from murmur.agent.gateway.formats.contract import ModelRequest
from murmur.agent.gateway.reading import RequestReader
from murmur.agent.gateway.refusals import RefusedError
from murmur.agent.spending import budget_error, turns_error
from murmur.agent.turn_recorder import TurnRecorder, call_event
from murmur.drivers.cleaning import clean_reply, quote
from murmur.drivers.messages import Call, Message, Reply
from murmur.errors import MurError
from murmur.manifest.inference import Inference
from murmur.sandbox.recorded import RecordedSandbox
from murmur.tasks.outcome import Outcome
from murmur.trace.events import Gateway
from murmur.trace.recorder import Scope

MAX_NOTES = 256  # of a task's `gateway` events, so that an agent cannot flood the trace

Decision = Literal["refused", "removed", "failed"]


class _OpenCall(NamedTuple):
    """A call that the model has made, and whose result the agent has yet to send."""

    call: Call
    turn: Scope
    since: float


class TaskTraffic:
    """Records an agent's turns and calls in one task, however many conversations it holds at once.

    `stopped` gets an outcome when the task must not go on, or an error when the whole session must not.
    """

    def __init__(self, sandbox: RecordedSandbox, context: TaskContext) -> None:
        self.context = context
        self.secrets = sandbox.secrets
        self.reader = RequestReader(sandbox.secrets)
        self.stopped: asyncio.Future[Outcome | MurError] = asyncio.get_running_loop().create_future()
        self.last_reply = ""
        self.last_failure: str | None = None  # why the latest request for a reply got none
        self.is_key_refused = False  # by the provider, in a request for a reply
        self.progress_at = time.monotonic()  # when the model or a tool last answered
        self.requests: set[asyncio.Task[object]] = set()  # those that are being served
        self._sandbox = sandbox
        self._limits = sandbox.capsule.manifest.inference or Inference.model_construct()
        self._turns = TurnRecorder(context.task, self._limits.pricing)
        self._open_calls: dict[str, _OpenCall] = {}
        self._under_way = 0
        self._turn_ended = asyncio.Event()
        self._noted: set[Gateway] = set()

    def stop(self, why: Outcome | MurError) -> None:
        if not self.stopped.done():
            self.stopped.set_result(why)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Marks the current asyncio task as one that `close` must end."""
        task = asyncio.current_task()
        assert task
        self.requests.add(task)
        try:
            yield
        finally:
            self.requests.discard(task)

    @asynccontextmanager
    async def turn(self, request: ModelRequest) -> AsyncIterator[None]:
        """Records the results in a request, and admits it. At a limit, stops the task and raises RefusedError."""
        self._record_results(request.messages)
        limits, task = self._limits, self.context.task
        most = limits.written_max_turns
        while most and self._under_way and task.spent.turns + self._under_way >= most:
            self._turn_ended.clear()
            await self._turn_ended.wait()  # one of those may fail, and leave a turn for this request
        if most and task.spent.turns >= most:
            self.stop(Outcome("max_turns_reached", error=turns_error(most)))
        elif exhausted := budget_error(limits.budget, task.spent) or self.context.quota_error():
            self.stop(Outcome("budget_exhausted", error=exhausted))
        if self.stopped.done():
            why = self.stopped.result()
            raise RefusedError(why.message if isinstance(why, MurError) else why.problem or why.status)
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self._turn_ended.set()

    def record_turn(self, request: ModelRequest, reply: Reply, seconds: float, *, interrupted: bool = False) -> Reply:
        """Records a reply, and returns it as it was recorded."""
        sandbox, reply = self._sandbox, clean_reply(reply, self._sandbox.secrets)
        sandbox.batcher.flush()  # its limits are for each turn
        self._turns.record(request.prefix, request.messages, reply, seconds, request.model, interrupted=interrupted)
        sandbox.record_connection = self._turns.latest.record
        for call in reply.message.calls:
            self._end_call(call.id, None)  # some servers use one id again and again
            self._open_calls[call.id] = _OpenCall(call, self._turns.latest, time.monotonic())
        if not interrupted:
            self.last_reply, self.last_failure, self.progress_at = reply.message.text, None, time.monotonic()
            self.is_key_refused = False
        return reply

    def note(self, decision: Decision, route: str, reason: str, status: int | None = None) -> None:
        """Records what became of a request. A repeat is recorded again only if it is the provider's failure."""
        secrets = self.secrets
        event = Gateway(decision=decision, route=quote(route, secrets), reason=quote(reason, secrets), status=status)
        if len(self._noted) < MAX_NOTES and (decision == "failed" or event not in self._noted):
            recorded = self.context.task.record(event)
            self._noted.add(recorded if decision == "failed" else event)

    async def close(self) -> None:
        """Cancels the requests that are under way, and records the calls that got no result."""
        self.stop(Outcome("canceled"))
        if requests := set(self.requests):
            for request in requests:
                request.cancel()
            await asyncio.wait(requests)
        for call_id in list(self._open_calls):
            self._end_call(call_id, None)

    def _record_results(self, messages: list[Message]) -> None:
        newest = {message.tool_call_id: message for message in messages if message.tool_call_id in self._open_calls}
        for call_id, result in newest.items():
            self._end_call(str(call_id), result)

    def _end_call(self, call_id: str, result: Message | None) -> None:
        if found := self._open_calls.pop(call_id, None):
            event = call_event(found.turn, found.call, result or Message("tool", ()), time.monotonic() - found.since)
            event = event if result else replace(event, status="unknown", output=None)
            found.turn.record(replace(event, reported=True))
