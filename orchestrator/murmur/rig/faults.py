"""Fault injection: makes a member slow or failing, as a case asks."""

import asyncio
from collections.abc import Sequence

from murmur.agent.gateway.formats.contract import ModelRequest
from murmur.agent.gateway.sources import ReplySource
from murmur.drivers.messages import Driver, DriverError, Message, PromptPrefix, Reply
from murmur.rig.schema import Condition
from murmur.tasks.task import Task
from murmur.trace.events import Event, TaskStart


async def inject_fault(condition: Condition) -> None:
    """Delays or fails a task, as `condition` says. Await it at the start of each task."""
    if condition.slow:
        await asyncio.sleep(condition.slow)
    if condition.fault == "failing":
        raise DriverError("the case makes this member fail")


class FaultyDriver:
    """Wraps a driver, and injects a case's fault before the first reply of each task.

    It must also be an observer of its session's trace, which is how it learns that a task has started.
    """

    def __init__(self, driver: Driver, condition: Condition) -> None:
        self._is_new_task = False
        self.model = driver.model
        self._driver = driver
        self._condition = condition

    async def reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        if self._is_new_task:
            self._is_new_task = False
            await inject_fault(self._condition)
        return await self._driver.reply(prefix, messages)

    async def close(self) -> None:
        await self._driver.close()

    def __call__(self, event: Event) -> None:
        self._is_new_task |= isinstance(event, TaskStart)


class FaultyReplies(ReplySource):
    """Wraps the source of an external agent's replies, and injects a case's fault before each task."""

    def __init__(self, source: ReplySource, condition: Condition) -> None:
        self.is_offline = source.is_offline
        self._source = source
        self._condition = condition

    async def begin_task(self, task: Task) -> None:
        await inject_fault(self._condition)
        await self._source.begin_task(task)

    async def play(self, request: ModelRequest) -> Reply:
        return await self._source.play(request)

    def keep(self, request: ModelRequest, reply: Reply) -> None:
        self._source.keep(request, reply)

    def note_failure(self, reason: str) -> None:
        self._source.note_failure(reason)
