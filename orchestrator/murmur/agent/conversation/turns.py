"""The turn loop."""

import time
from dataclasses import dataclass, replace

from murmur.agent.contract import TaskContext
from murmur.agent.conversation.window import ContextWindow
from murmur.agent.hooks.dispatch import Hooks
from murmur.agent.hooks.hook_events import after_reply
from murmur.agent.spending import budget_error, turns_error
from murmur.agent.tools.toolbox import Toolbox
from murmur.agent.transcript import text_message
from murmur.agent.turn_recorder import TurnRecorder
from murmur.drivers.cleaning import clean_reply
from murmur.drivers.messages import Driver, DriverError, Message, PromptPrefix
from murmur.errors import MurError
from murmur.manifest.inference import Budget
from murmur.secrets import Secrets
from murmur.tasks.outcome import Outcome


@dataclass(frozen=True)
class TurnLoop:
    """Asks the model for a reply and runs its tool calls, until it answers or reaches a limit."""

    driver: Driver
    prefix: PromptPrefix
    toolbox: Toolbox
    window: ContextWindow
    hooks: Hooks
    secrets: Secrets
    max_turns: int
    budget: Budget | None

    async def run(self, messages: list[Message], context: TaskContext, turns: TurnRecorder) -> Outcome:
        """Continues a conversation until the model answers. `messages` is updated in place."""
        while context.task.spent.turns < self.max_turns:
            if context.follow_ups:
                messages.append(text_message("user", context.follow_ups.take()))
            if not self._exhausted(context):
                await self.window.compact_if_needed(messages, turns.latest)  # which may itself call a model
            if exhausted := self._exhausted(context):
                return Outcome("budget_exhausted", error=exhausted)

            started = time.monotonic()
            try:
                reply = await self.driver.reply(self.prefix, messages)
            except DriverError as error:
                return Outcome("failed", error=error)
            calls = reply.message.calls  # they run as written, even if the recorded reply is masked
            if self.secrets.found_in_json([block.to_json() for block in reply.message.content]):
                reply = clean_reply(reply, self.secrets)
            turn = turns.record(self.prefix, messages, reply, time.monotonic() - started)
            messages.append(reply.message)
            self.window.used = turn.input_tokens + turn.output_tokens
            await self.hooks.notify_observers(after_reply(turn, messages), turns.latest)

            if calls:
                messages += await self.toolbox.run_calls(calls, replace(context, scope=turns.latest))
            elif reply.stop_reason == "max_tokens":
                cut = MurError("E-RUN-007", "the answer was cut off at the token limit", "raise inference.max_tokens")
                return Outcome("failed", reply.message.text, error=cut)
            else:
                return Outcome("ok", reply.message.text)

        return Outcome("max_turns_reached", error=turns_error(self.max_turns))

    def _exhausted(self, context: TaskContext) -> MurError | None:
        return budget_error(self.budget, context.task.spent) or context.quota_error()
