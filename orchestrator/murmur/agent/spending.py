"""What a task has used, what that costs, and whether it may use more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from murmur.agent.transcript import BYTES_PER_TOKEN
from murmur.drivers.messages import Message, PromptPrefix, Reply
from murmur.errors import MurError
from murmur.manifest.inference import Budget, Prices
from murmur.trace.events import Inference
from murmur.trace.recorder import Spent


class SentMessages(NamedTuple):
    """The messages of a request, with their ids, their hashes and their size."""

    messages: Sequence[Message] = ()
    ids: tuple[str, ...] = ()
    shas: tuple[str, ...] = ()
    size: int = 0
    added: Sequence[Message] = ()  # since the request before

    def then(self, messages: Sequence[Message]) -> "SentMessages":
        """The `SentMessages` of the next request. That mostly repeats this one, so only the new messages are hashed."""
        messages = list(messages)
        known = self if messages[: len(self.messages)] == self.messages else SentMessages()
        added = messages[len(known.messages) :]
        return SentMessages(
            messages,
            known.ids + tuple(message.id for message in added),
            known.shas + tuple(message.body.sha for message in added),
            known.size + sum(len(message.body.data) for message in added),
            added,
        )


def inference_event(
    prefix: PromptPrefix, sent: SentMessages, reply: Reply, seconds: float, prices: Prices | None
) -> Inference:
    """The event for one model call, with its tokens and cost. The caller adds the turn and the hashes."""
    usage, calls = reply.usage, reply.message.calls
    size = len(prefix.system_body.data) + len(prefix.tools_body.data) + sent.size
    event = Inference(
        input_tokens=_estimate(size) if usage.input is None else usage.input,
        output_tokens=_estimate(len(reply.body.data)) if usage.output is None else usage.output,
        decision="tool_call" if calls else "end_turn" if reply.stop_reason == "end_turn" else "text",
        tool_name=calls[0].name if calls else None,
        input_tokens_actual=usage.input,
        output_tokens_actual=usage.output,
        cached_tokens=usage.cached,
        cache_write_tokens=usage.cache_write,
        duration_ms=round(seconds * 1000),
        attempts=reply.attempts,
    )
    return replace(event, cost_usd=_cost_usd(prices, event)) if prices else event


def _estimate(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def _cost_usd(prices: Prices, call: Inference) -> float:
    """The cost of one model call.

    Cached tokens are part of the input. With no price of their own, they cost what the rest of it does.
    """
    cached, written = call.cached_tokens or 0, call.cache_write_tokens or 0
    millionths = (
        max(call.input_tokens - cached - written, 0) * prices.input
        + cached * (prices.input if prices.cached is None else prices.cached)
        + written * (prices.input if prices.cache_write is None else prices.cache_write)
        + call.output_tokens * prices.output
    )
    return round(millionths / 1e6, 9)


def turns_error(max_turns: int) -> MurError:
    return MurError("E-RUN-007", f"there was no answer within {max_turns} turns", "raise inference.max_turns")


def budget_error(budget: Budget | None, spent: Spent) -> MurError | None:
    """The error for the first limit of the budget that a task has reached, or None."""
    for name, template in (("tokens", "{:,} tokens"), ("usd", "${:.6g}"), ("seconds", "{:,.0f} s")):
        limit, used = getattr(budget, name, None), getattr(spent, name)
        if limit and used >= limit:
            message = f"the task has used {template.format(used)} of a budget of {template.format(limit)}"
            return MurError("E-RUN-011", message, f"raise inference.budget.{name}")
    return None
