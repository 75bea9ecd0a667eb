"""Puts together a JSON value that Chat Completions streamed in pieces, whatever its fields are called."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

# The fields that hold a model's words, in which the same piece may well come twice.
_PROSE = re.compile(r"(.*_)?(text|content|summary|thinking|thoughts?|reasoning|refusal|plan)")


def join_pieces(pieces: Sequence[Any], name: str = "") -> Any:
    """The whole value of the field `name`, from its pieces in order.

    Strings are joined, but for a label that each piece repeats. Objects are joined field by field, and lists item by
    item. Of any other value, the last counts.
    """
    given = [piece for piece in pieces if piece is not None]
    if len(given) < 2:
        return given[0] if given else None
    if all(isinstance(piece, str) for piece in given):
        distinct = set(given) - {""}
        return "".join(given if _PROSE.fullmatch(name) or len(distinct) > 1 else distinct)
    if all(isinstance(piece, dict) for piece in given):
        fields = defaultdict(list)
        for key, value in chain.from_iterable(piece.items() for piece in given):
            fields[key].append(value)
        return {key: join_pieces(values, key) for key, values in fields.items()}
    if all(isinstance(piece, list) for piece in given):
        return [join_pieces(item) for item in _items(chain.from_iterable(given))]
    return given[-1]


def _items(pieces: Iterable[Any]) -> list[list[Any]]:
    """The pieces of each item of a list. A signature holds only for a whole item, so its pieces must not stay apart."""
    items: list[list[Any]] = []
    latest: dict[str, list[Any]] = {}  # by index, which some servers leave out and some give to several items
    for piece in pieces:
        index = str(piece.get("index") if isinstance(piece, dict) else None)
        if index not in latest or not _continues(latest[index], piece):
            latest[index] = []
            items.append(latest[index])
        latest[index].append(piece)
    return items


def _continues(item: Sequence[Any], piece: Any) -> bool:
    first, last = item[0], item[-1]
    if not isinstance(first, dict) or not isinstance(piece, dict) or not any(map(_PROSE.fullmatch, first)):
        return False
    if any(first.get(name) and piece.get(name) and first[name] != piece[name] for name in ("type", "id")):
        return False
    has_words = any(value for name, value in piece.items() if _PROSE.fullmatch(name))
    return not (has_words and last.get("signature"))
