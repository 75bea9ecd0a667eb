"""Fills in the fields of an agent's words and variables. A field's own text is never read for more fields."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

ARGUMENTS = "{args}"  # a word that stands for the manifest's further arguments


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Replaces each `{name}` and `{name:quoted}`. Other braces stay."""
    return _marks(fields).sub(lambda mark: _quoted(fields[mark[1]]) if mark[2] else fields[mark[1]], template)


def is_complete(template: str, fields: Mapping[str, str]) -> bool:
    """Whether every field that a template names has a value."""
    return all(fields[mark[1]] for mark in _marks(fields).finditer(template))


def fill_groups(groups: Iterable[Sequence[str]], fields: Mapping[str, str], arguments: Sequence[str]) -> list[str]:
    """The words of the groups whose fields all have values."""
    words = (word for group in groups if all(is_complete(word, fields) for word in group) for word in group)
    return [each for word in words for each in (arguments if word == ARGUMENTS else [fill(word, fields)])]


def _marks(fields: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"\{{({'|'.join(fields)})(:quoted)?\}}")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")  # the one character that only TOML forbids
