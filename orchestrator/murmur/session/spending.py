"""What a task has used, what that costs, and whether it may use more."""

from typing import NamedTuple

from murmur.errors import MurError
from murmur.manifest.inference import Budget, Pricing
from murmur.trace.events import Inference


class Spent(NamedTuple):
    turns: int
    tokens: int
    usd: float
    seconds: float
    reopens: int


def cost_usd(prices: Pricing, call: Inference) -> float:
    """Cached tokens are part of the input. With no price of their own, they cost what the rest of it does."""
    cached, written = call.cached_tokens or 0, call.cache_write_tokens or 0
    millionths = (
        max(call.input_tokens - cached - written, 0) * prices.input
        + cached * (prices.input if prices.cached is None else prices.cached)
        + written * (prices.input if prices.cache_write is None else prices.cache_write)
        + call.output_tokens * prices.output
    )
    return round(millionths / 1e6, 9)


def overspent(budget: Budget | None, spent: Spent) -> MurError | None:
    for name, words in (("tokens", "{:,} tokens"), ("usd", "${:.6g}"), ("seconds", "{:,.0f} s")):
        limit, used = getattr(budget, name, None), getattr(spent, name)
        if limit and used >= limit:
            message = f"the task has used {words.format(used)} of a budget of {words.format(limit)}"
            return MurError("E-RUN-011", message, f"raise inference.budget.{name}")
    return None
