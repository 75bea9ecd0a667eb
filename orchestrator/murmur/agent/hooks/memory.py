"""`murmur-hook-memory`: seeds a task with earlier questions and answers from its context."""

import re
from collections.abc import Sequence

from murmur.agent.hooks.contract import Action, HookError, HookEvent
from murmur.agent.transcript import estimate_tokens, is_reopen_message, text_message
from murmur.drivers.messages import Message
from murmur.threads import in_thread


class Memory:
    """The built-in hook that seeds a task with the earlier exchanges that share the most words with it."""

    async def handle(self, event: HookEvent) -> Action | None:
        if not event.earlier:
            raise HookError("it needs `capabilities: {conversation: {read: true}}` on its entry")
        tokens_left = event.facts["budget_tokens"]
        if event.facts["continued"] or not isinstance(tokens_left, int):
            return None
        pairs = _exchanges(await in_thread(event.earlier))
        asked = _words(event.task or "")
        relevance = [len(asked & _words(f"{question.text} {answer.text}")) for question, answer in pairs]
        chosen = []
        for index in sorted(range(len(pairs)), key=lambda index: (relevance[index], index), reverse=True):
            if (size := estimate_tokens(pairs[index])) <= tokens_left:
                chosen.append(index)
                tokens_left -= size
        return Action("seed-context", messages=[message for index in sorted(chosen) for message in pairs[index]])


def _exchanges(messages: Sequence[Message]) -> list[tuple[Message, Message]]:
    """Each question of the user's with the answer that it led to, without the work in between."""
    pairs: list[tuple[Message, Message]] = []
    question = None
    for message in messages:
        if is_reopen_message(message):
            if not question and pairs:
                question, _rejected = pairs.pop()
        elif message.role == "user":
            question = message
        elif question and message.role == "assistant" and not message.calls and message.text.strip():
            pairs.append((text_message("user", question.text), text_message("assistant", message.text)))
            question = None
    return pairs


def _words(text: str) -> set[str]:
    """The words of four or more letters in a text. Most shorter ones are in every text."""
    return set(re.findall(r"\w{4,}", text.casefold()))
