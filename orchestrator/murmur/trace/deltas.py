"""The delta form of a request's message lists: what it shares with an earlier request, and the messages after that.

Only the encoder and the reader meet this form. All other code is given events with their whole lists.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest

from murmur.trace.decoding import FieldError
from murmur.trace.events import LOST, Inference

MAX_MESSAGES = 100_000  # in a request of this form, and in the writer's memory


class PrefixIndex:
    """Finds the earlier request that shares the longest prefix with a new one, however many conversations interleave.

    It is a trie, so it holds a shared prefix once. When it is full it starts afresh, and each conversation that goes on
    is then new to it once.
    """

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, Hashable], int] = {}  # by the node before, and the message
        self._added_by: list[str | None] = [None]  # for each node, from the root

    def add(self, name: str | None, messages: Sequence[Hashable]) -> tuple[str | None, int]:
        """Remembers a request. Returns the name of the best earlier one, and how many messages the two share."""
        node = shared = 0
        for message in messages:
            if (child := self._nodes.get((node, message))) is None:
                break
            node, shared = child, shared + 1
        base = self._added_by[node]
        if self._nodes and len(self._nodes) + len(messages) - shared > MAX_MESSAGES:
            self._nodes, self._added_by = {}, [None]
            return self.add(name, messages)
        for message in messages[shared:]:
            node = self._nodes.setdefault((node, message), len(self._added_by))
            self._added_by.append(name)
        return base, shared


def to_delta(event: Inference, index: PrefixIndex) -> Inference:
    """The event in the delta form. One with no id, or with too many messages, is left as it is."""
    ids, shas = event.message_ids, event.message_shas
    messages = list(zip_longest(ids, shas or ()))
    if event.event_id is None or len(messages) > MAX_MESSAGES:
        return event
    base, shared = index.add(event.event_id, messages)
    return replace(
        event,
        message_ids=(),
        message_shas=None,
        base_event_id=base,
        shared_messages=shared,
        new_message_ids=ids[shared:],
        new_message_shas=None if shas is None else shas[shared:],
    )


@dataclass(frozen=True, slots=True, eq=False)
class _SharedList:
    """A list that holds its first `start` items by reference to another. Its own are the first of `items`.

    A list that only extends the last one appends to the same `items`, so a long conversation is not a long chain.
    """

    before: "_SharedList | None"
    start: int
    items: list[str]
    length: int

    def then(self, shared: int, new: Sequence[str]) -> "_SharedList":
        """The list of this one's first `shared` items, and then `new`."""
        part, shared = self, min(shared, self.length)
        while part.before and shared <= part.start:
            part = part.before
        if shared and shared == part.start + len(part.items):
            part.items.extend(new)
            return _SharedList(part.before, part.start, part.items, shared + len(new))
        return _SharedList(part if shared else None, shared, list(new), shared + len(new))

    def whole(self) -> tuple[str, ...]:
        part, pieces = self, [self.items[: self.length - self.start]]
        while before := part.before:
            pieces.append(before.items[: part.start - before.start])
            part = before
        return tuple(chain.from_iterable(reversed(pieces)))


@dataclass(frozen=True, slots=True)
class _Request:
    ids: _SharedList
    shas: _SharedList
    lost: int


_EMPTY = _Request(_SharedList(None, 0, [], 0), _SharedList(None, 0, [], 0), 0)


class Expander:
    """Gives the deltas of one trace their whole lists again. It holds each message once, and not once for each turn.

    A delta is named by the offset of its line. Add them in the file's order, and then expand them in any.
    """

    def __init__(self) -> None:
        self._by_id: dict[str | None, _Request] = {}
        self._by_offset: dict[int, _Request] = {}

    def __contains__(self, offset: int) -> bool:
        return offset in self._by_offset

    def add(self, offset: int, delta: Inference) -> None:
        """Raises FieldError if the delta cannot be right. If only its base is missing, what they shared is lost."""
        shared, ids, shas = delta.shared_messages or 0, delta.new_message_ids or (), delta.new_message_shas or ()
        if not 0 <= shared <= MAX_MESSAGES - max(len(ids), len(shas)):
            raise FieldError(f"a request must have 0 to {MAX_MESSAGES:,} messages")
        base = (self._by_id.get(delta.base_event_id) or self._missing) if shared else _EMPTY
        if shared > max(base.ids.length, base.shas.length):
            raise FieldError(f"shared_messages is {shared}, but the event of base_event_id has fewer")
        request = _Request(base.ids.then(shared, ids), base.shas.then(shared, shas), min(base.lost, shared))
        self._by_offset[offset] = request
        if delta.event_id:
            self._by_id[delta.event_id] = request

    def expand(self, offset: int, delta: Inference) -> Inference:
        request = self._by_offset[offset]
        return replace(
            delta,
            message_ids=request.ids.whole(),
            message_shas=None if delta.new_message_shas is None else request.shas.whole(),
            lost_messages=request.lost or None,
            base_event_id=None,
            shared_messages=None,
            new_message_ids=None,
            new_message_shas=None,
        )

    @cached_property
    def _missing(self) -> _Request:
        lost = _SharedList(None, 0, [LOST] * MAX_MESSAGES, MAX_MESSAGES)
        return _Request(lost, lost, MAX_MESSAGES)
