"""Encodes an event as one line of a trace, cut if need be so that no reader refuses it."""

from collections.abc import Sequence
from typing import Any

from murmur.text import compact_json, is_too_deep, shorten
from murmur.trace.deltas import PrefixIndex, to_delta
from murmur.trace.events import Event, Inference, MessageLists

MAX_LINE_BYTES = 16 << 20  # several times the largest context window; parsed, dense JSON takes 25 times its size
MAX_BODY_BYTES = 64 << 20

_KEPT_CHARACTERS = 64 << 10  # of each field, in an event that is too large. JSON takes up to six bytes for one.
_KEPT_ITEMS = 256


class _GrowingList:
    """Encodes a list that grows from turn to turn, as the ids of a request's messages do.

    Only the items that the last list lacked are encoded.
    """

    def __init__(self) -> None:
        self._items: Sequence[str] = ()
        self._json = b""

    def encode(self, items: Sequence[str]) -> bytes:
        """The items as a JSON array, without its brackets."""
        known = len(self._items)
        if not 0 < known < len(items) or items[:known] != self._items:
            self._json = compact_json(items)[1:-1]
        else:
            self._json += b"," + compact_json(items[known:])[1:-1]
        self._items = items
        return self._json


class Encoder:
    """Encodes the events of one trace as lines. It must be given them in their order."""

    def __init__(self, message_lists: MessageLists = "full") -> None:
        self._writes_deltas = message_lists == "delta"
        self._index = PrefixIndex()
        self._lists = {name: _GrowingList() for name in ("message_ids", "message_shas")}

    def encode(self, event: Event) -> bytes:
        fields = self._fields(event)
        lists = [
            piece
            for name, growing in self._lists.items()
            if name in fields
            for piece in (b',"%s":[' % name.encode(), growing.encode(fields.pop(name)), b"]")
        ]
        line = b"".join([compact_json(fields)[:-1], *lists, b"}\n"])
        if len(line) > MAX_LINE_BYTES or is_too_deep(fields.get("input")):
            if isinstance(event, Inference):
                self.forget()
            return compact_json({name: _cut(value) for name, value in event.to_json().items()}) + b"\n"
        return line

    def forget(self) -> None:
        """Call it when a line was not written whole, so that no later delta has that line as its base."""
        self._index = PrefixIndex()

    def _fields(self, event: Event) -> dict[str, Any]:
        if self._writes_deltas and isinstance(event, Inference) and (delta := to_delta(event, self._index)).is_delta:
            return {name: value for name, value in delta.to_json().items() if name != "message_ids"}
        return event.to_json()


def _cut(value: object) -> object:
    if isinstance(value, tuple):
        return [shorten(item, _KEPT_CHARACTERS // _KEPT_ITEMS) for item in value[:_KEPT_ITEMS]]
    if isinstance(value, dict | list):
        text = compact_json(value).decode()
        value = text if len(text) > _KEPT_CHARACTERS or is_too_deep(value) else value
    return shorten(value, _KEPT_CHARACTERS) if isinstance(value, str) else value
