"""Keeps a conversation within `context.max_tokens`: what may be seeded into it, and when it is compacted."""

from collections.abc import Sequence

from murmur.agent.conversation.reattach import reattach
from murmur.agent.hooks.contract import HookError, HookEvent
from murmur.agent.hooks.dispatch import Decision, Hooks
from murmur.agent.transcript import BYTES_PER_TOKEN, estimate_tokens, is_paired, normalize_messages, with_user_first
from murmur.drivers.messages import Message, PromptPrefix
from murmur.errors import MurError, Notice
from murmur.manifest.inference import Compaction
from murmur.sandbox.recorded import RecordedSandbox
from murmur.text import compact_json
from murmur.trace import events
from murmur.trace.recorder import Scope
from murmur.workspace.layout import OUT_FOLDER

SUMMARIES_FILE = f"{OUT_FOLDER}/compaction-summaries.jsonl"
MAX_SEED_EXCESS = 3  # times the budget; more is not worth a model's summary

_REJECTIONS = {
    "no_budget": "context.max_tokens is not set, or context.seed_budget is 0",
    "message_over_budget": "one message is larger than the whole budget",
    "overflow_over_limit": f"it is over the budget by more than {MAX_SEED_EXCESS} times",
}


class ContextWindow:
    """Tracks a conversation's size in tokens, has hooks compact it, and limits the messages that they seed."""

    def __init__(self, sandbox: RecordedSandbox, prefix: PromptPrefix, hooks: Hooks, prompt: str | None) -> None:
        manifest = sandbox.capsule.manifest
        self.used = 0  # tokens: the last request and its reply
        self.seed_budget = int((manifest.context.max_tokens or 0) * manifest.context.seed_budget)
        self._sandbox = sandbox
        self._hooks = hooks
        self._prompt = prompt
        self._context = manifest.context
        self._rules = manifest.inference.compaction if manifest.inference else Compaction()
        self._prefix_tokens = (len(prefix.system_body.data) + len(prefix.tools_body.data)) // BYTES_PER_TOKEN
        self._summaries: list[str] = []

    def begin(self, history: Sequence[Message]) -> None:
        self.used = self._prefix_tokens + estimate_tokens(history) if history and self._context.max_tokens else 0

    async def compact_if_needed(self, messages: list[Message], scope: Scope) -> None:
        """Compacts `messages` in place if they are over the threshold.

        Call it between turns, when every call has its result.
        """
        if not self._context.max_tokens or self.used < self._rules.threshold * self._context.max_tokens:
            return
        event = self._compaction_event(messages, self.used)
        decision = await self._hooks.ask(event, scope)
        proposed = decision.action.messages if decision else []
        if not is_paired(proposed):
            scope.record(events.CompactionDeclined(tokens=self.used, reason="unresolved_tool_call"))
        elif not (replacement := normalize_messages(reattach(proposed, messages))):
            scope.record(events.CompactionDeclined(tokens=self.used, reason="no_hook_replacement"))
        else:
            messages[:] = replacement
            done = events.Compaction(
                tokens_before=self.used, tokens_after=self._prefix_tokens + estimate_tokens(messages)
            )
            self._save_summary(scope.record(done), messages)
        self.used = 0
        await self._hooks.notify_observers(event, scope)

    async def fit_seed(self, decision: Decision, scope: Scope) -> list[Message]:
        """Returns as much of a hook's seed as the budget allows, and records what became of it."""
        proposed, budget = with_user_first(decision.action.messages), self.seed_budget
        outcome, seeds = "seeded", proposed
        if reason := _rejection(proposed, budget):
            outcome, seeds = "rejected", []
            problem = HookError(f"its seed was rejected: {_REJECTIONS[reason]}", "seed-rejected")
            self._hooks.output.report_failure(decision.hook_name, "on-task-start", problem)
        elif (excess := estimate_tokens(proposed) - budget) > 0:
            outcome, seeds = "trimmed", _newest(proposed, budget)
            is_far_over = excess > budget * self._context.seed_overflow_margin
            if is_far_over and (summary := await self._summary(proposed, scope)):
                outcome, seeds = "compacted", summary
        event = events.ContextSeed(
            hook_name=decision.hook_name,
            tokens=estimate_tokens(seeds),
            proposed_tokens=estimate_tokens(proposed),
            budget_tokens=budget,
            outcome=outcome,
            message_ids=tuple(message.id for message in seeds),
            reason=reason,
        )
        scope.record(event)
        return seeds

    async def _summary(self, seeds: Sequence[Message], scope: Scope) -> list[Message]:
        decision = await self._hooks.ask(self._compaction_event(seeds, estimate_tokens(seeds)), scope)
        summary = (
            normalize_messages(decision.action.messages) if decision and is_paired(decision.action.messages) else []
        )
        return summary if estimate_tokens(summary) <= self.seed_budget else []

    def _compaction_event(self, messages: Sequence[Message], tokens: int) -> HookEvent:
        sizes = {"tokens": tokens, "max_tokens": self._context.max_tokens}
        facts = sizes | {"model": self._rules.model, "prompt": self._prompt}
        return HookEvent("on-compaction", facts, messages=tuple(messages))

    def _save_summary(self, event: events.Event, messages: Sequence[Message]) -> None:
        if self._rules.dump_summaries:
            summary = "\n\n".join(message.text for message in messages)
            self._summaries.append(compact_json(event.to_json() | {"summary": summary}).decode() + "\n")
            try:
                self._sandbox.folder.write(SUMMARIES_FILE, "".join(self._summaries))
            except MurError as error:
                self._sandbox.notify(Notice("warning", error.message, error.hint))


def _rejection(seeds: Sequence[Message], budget: int) -> str | None:
    if not budget:
        return "no_budget"
    if any(estimate_tokens([message]) > budget for message in seeds):
        return "message_over_budget"
    return "overflow_over_limit" if estimate_tokens(seeds) - budget > MAX_SEED_EXCESS * budget else None


def _newest(seeds: Sequence[Message], budget: int) -> list[Message]:
    """The longest run of final messages that fits the budget and starts with the user's."""
    start, size = len(seeds), 0
    for index in reversed(range(len(seeds))):
        size += estimate_tokens([seeds[index]])
        if size <= budget and seeds[index].role == "user":
            start = index
    return list(seeds[start:])
