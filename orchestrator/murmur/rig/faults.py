"""A member that a case makes slow or failing."""

import asyncio
from collections.abc import Sequence

from murmur.drivers.messages import Brief, Driver, DriverError, Message, Reply
from murmur.rig.schema import Condition


async def suffer(condition: Condition) -> None:
    """Awaited at the start of each task."""
    if condition.slow:
        await asyncio.sleep(condition.slow)
    if condition.fault == "failing":
        raise DriverError("the case makes this member fail")


class FaultyDriver:
    def __init__(self, driver: Driver, condition: Condition) -> None:
        self.model = driver.model
        self._driver = driver
        self._condition = condition

    async def reply(self, brief: Brief, messages: Sequence[Message]) -> Reply:
        if messages[-1].role == "user":
            await suffer(self._condition)
        return await self._driver.reply(brief, messages)

    async def close(self) -> None:
        await self._driver.close()
