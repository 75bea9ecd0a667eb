"""One line of a trace as an event, with each field checked against its type in `events`."""

import json
import math
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from murmur.text import is_too_deep
from murmur.trace import events

_KINDS: dict[str, type[events.Event]] = {
    kind.event_type: kind for kind in vars(events).values() if hasattr(kind, "event_type")
}

_LARGEST = 2**63  # sums and averages of anything below it fit a float
_WANTED = {int: "a number", float: "a number", str: "text", bool: "true or false", tuple: "a list of texts"}


class FieldError(Exception):
    """A line of a trace is JSON, but not a valid event."""


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def decode(line: bytes) -> events.Event | None:
    """Parses one line of a trace. Returns None for a blank line, or an unknown type of event.

    Raises ValueError if the line is not JSON, and FieldError if it is not a valid event.
    """
    text = line.decode("utf-8-sig")  # any line may have a BOM, in a file that was joined from several
    if text.isspace():
        return None
    try:
        values = _JSON.decode(text)
    except RecursionError:
        raise FieldError("is nested too deeply") from None
    if not isinstance(values, dict):
        raise FieldError("is not a JSON object")
    event_type = str(values.get("event_type"))
    if event_type not in _KINDS:
        return None
    types, known = _field_types(event_type), {}
    for name, value in values.items():
        wanted = types.get(name)
        if wanted is None or value is None:
            continue
        if wanted is object and is_too_deep(value):
            raise FieldError(f"{name} is nested too deeply")
        fits = wanted is object or (type(value) is wanted and (isinstance(value, str) or -_LARGEST < value < _LARGEST))
        known[name] = value if fits else _convert(name, value, wanted)
    return _KINDS[event_type](**known)


def _convert(name: str, value: Any, wanted: type) -> Any:
    if wanted is tuple and isinstance(value, list) and set(map(type, value)) <= {str}:
        return tuple(value)
    if wanted in (int, float) and type(value) in (int, float):
        if abs(value) >= _LARGEST:
            raise FieldError(f"{name} is too large")
        return wanted(value)
    raise FieldError(f"{name} must be {_WANTED[wanted]}")


@cache
def _field_types(event_type: str) -> dict[str, Any]:
    kind = _KINDS[event_type]
    hints = get_type_hints(kind)
    return {each.name: _plain_type(hints[each.name]) for each in fields(kind)}


def _plain_type(hint: Any) -> type:
    """Returns the built-in type that a field is checked against, or `object` if it may hold anything."""
    if isinstance(hint, UnionType):
        hint = get_args(hint)[0]
    plain = get_origin(hint) or hint
    return plain if plain in _WANTED else object
