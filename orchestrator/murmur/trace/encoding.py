"""An event as one line of a trace, and never as one that a reader would refuse."""

from murmur.text import compact_json, is_too_deep, shorten
from murmur.trace.events import Event

MAX_LINE_BYTES = 16 << 20  # several times the largest context window; parsed, dense JSON takes 25 times its size
MAX_BODY_BYTES = 64 << 20

_KEPT_CHARACTERS = 64 << 10  # of each field, in an event that is too large. JSON takes up to six bytes for one.
_KEPT_ITEMS = 256


def encode(event: Event) -> bytes:
    values = event.to_json()
    line = compact_json(values)
    if len(line) >= MAX_LINE_BYTES or any(map(is_too_deep, values.values())):
        line = compact_json({name: _cut(value) for name, value in values.items()})
    return line + b"\n"


def _cut(value: object) -> object:
    if isinstance(value, tuple):
        return [shorten(item, _KEPT_CHARACTERS // _KEPT_ITEMS) for item in value[:_KEPT_ITEMS]]
    if isinstance(value, dict | list):
        text = compact_json(value).decode()
        value = text if len(text) > _KEPT_CHARACTERS or is_too_deep(value) else value
    return shorten(value, _KEPT_CHARACTERS) if isinstance(value, str) else value
