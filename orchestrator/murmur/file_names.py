"""File names as text: which are acceptable, and how to show the others."""

import os
import re
from urllib.parse import quote

from murmur.text import shorten

# Control characters, the two other line ends, and bytes that are not UTF-8. Everything else is text in some script,
# including the spaces, joiners and direction marks that `str.isprintable` refuses.
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def is_text(name: str) -> bool:
    """Whether a file's name is one line of text."""
    return not _NOT_TEXT.search(name)


def as_text(name: str) -> str:
    """Returns a name that was read from a folder as one line of text. Each byte that is not text is written as %XX."""
    return _NOT_TEXT.sub(lambda found: quote(os.fsencode(found[0])), name)


def name_list(names: list[str], limit: int = 500) -> str:
    """Joins as many whole names as fit in `limit` characters, and counts the rest."""
    shown = [shorten(as_text(names[0]), limit)]
    for name in map(as_text, names[1:]):
        if len(", ".join([*shown, name])) > limit:
            return f"{', '.join(shown)} and {len(names) - len(shown):,} more"
        shown.append(name)
    return ", ".join(shown)
