"""Gives the replies that a compaction hook keeps their attachments back. The hook itself never sees those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from murmur.drivers.messages import Block, Call, Message, Text


def reattach(replacement: Sequence[Message], originals: Sequence[Message]) -> list[Message]:
    """The replacement, in which each reply that was kept has the attachments and the origin of its original.

    A reply is known by the ids of its calls, or else by its text, so a hook may shorten the rest. The driver decides
    which attachments are still valid.
    """
    unused: dict[object, list[Message]] = {}
    for original in originals:
        if original.origin:
            unused.setdefault(_identity(original), []).append(original)
    result = []
    for message in reversed(replacement):  # some servers repeat their ids, and a hook keeps the newest replies
        if message.role == "assistant" and (matches := unused.get(_identity(message))):
            original = matches.pop()
            result.append(replace(message, content=tuple(_blocks(message, original)), origin=original.origin))
        else:
            result.append(message)
    return result[::-1]


def _identity(message: Message) -> object:
    return tuple(call.id for call in message.calls) or message.text


def _blocks(message: Message, original: Message) -> Iterator[Block]:
    """The original's blocks, with the hook's calls and text in place of its own."""
    calls, is_reworded = iter(message.calls), message.text != original.text
    text = message.text
    if is_reworded and not original.text:
        yield Text(text)
    for block in original.content:
        if isinstance(block, Text) and is_reworded:
            yield Text(text)
            text = ""
        else:
            yield next(calls) if isinstance(block, Call) else block
