"""The turn loop."""

import time
from dataclasses import dataclass

from murmur.drivers.messages import Brief, Driver, DriverError, Message
from murmur.errors import MurError
from murmur.session.outcome import Outcome
from murmur.session.record import Record
from murmur.session.toolbox import Toolbox


@dataclass(frozen=True)
class TurnLoop:
    driver: Driver
    brief: Brief
    toolbox: Toolbox
    record: Record
    max_turns: int

    async def run(self, messages: list[Message]) -> Outcome:
        """Goes on with a conversation until the model answers. `messages` grows as it does."""
        for turn in range(self.max_turns):
            started = time.monotonic()
            try:
                reply = await self.driver.reply(self.brief, messages)
            except DriverError as error:
                return Outcome("failed", error=error)
            self.record.inference(turn, self.brief, messages, reply, time.monotonic() - started)
            messages.append(reply.message)

            if reply.message.calls:
                messages += await self.toolbox.perform_all(reply.message.calls)
            elif reply.stop_reason == "max_tokens":
                cut = MurError("E-RUN-007", "the answer was cut off at the token limit", "raise inference.max_tokens")
                return Outcome("failed", reply.message.text, cut)
            else:
                return Outcome("ok", reply.message.text)

        message = f"there was no answer within {self.max_turns} turns"
        return Outcome("max_turns_reached", error=MurError("E-RUN-007", message, "raise inference.max_turns"))
