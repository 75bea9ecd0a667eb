"""A task's history: the messages of its caller, and the questions that it has asked."""

from dataclasses import dataclass, replace
from typing import Literal

from murmur.text import cut_middle

# A history is sent whole with each answer to a poll, and written with each change of state.
MAX_MESSAGES = 100
MAX_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class HistoryMessage:
    """One message of a task's history."""

    id: str
    role: Literal["user", "agent"]
    text: str


History = tuple[HistoryMessage, ...]  # oldest first


def extended(history: History, message: HistoryMessage) -> History:
    """Returns a history with one more message, and without the oldest ones that no longer fit."""
    kept = [*history, replace(message, text=cut_middle(message.text, MAX_CHARACTERS))][-MAX_MESSAGES:]
    while len(kept) > 1 and sum(len(each.text) for each in kept) > MAX_CHARACTERS:
        del kept[0]
    return tuple(kept)
