"""File names: which are text, how to show the others, and which a disk may take for the same name."""

import os
import re
import unicodedata
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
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


def folded(name: str) -> str:
    """The same text for all the spellings that some disk takes for this name. HFS+ even skips invisible marks."""
    if name.isascii():
        return name.lower()
    visible = "".join(each for each in name if unicodedata.category(each) != "Cf")
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", visible).casefold())


def has_other_spelling(path: Path) -> bool:
    """Whether another spelling of its last part leads to this path too. A mount covers only one of them."""
    name = path.name
    spellings = {name.swapcase(), *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))} - {name}
    found = {each for each in spellings if os.path.lexists(path.with_name(each))}
    with suppress(OSError):
        if found and name in (listed := os.listdir(path.parent)):
            found.difference_update(listed)  # those are other files
    return bool(found)


def display_path(path: str) -> str:
    """A path for display: one line that names only this path, and is safe in a terminal."""
    return path if path.isprintable() and path == path.strip() and '"' not in path else git_quoted(path).decode()


def git_quoted(path: str) -> bytes:
    """A path as git writes it in a patch: in quotes and with octal escapes, if it needs them."""
    data = os.fsencode(path)
    escaped = b"".join(bytes([byte]) if 32 <= byte < 127 and byte not in b'"\\' else b"\\%03o" % byte for byte in data)
    return data if escaped == data and b" " not in data else b'"%s"' % escaped


def lineage(path: str) -> list[str]:
    """Each folder above a relative path, outermost first, and then the path."""
    return list(accumulate(path.split("/"), "{}/{}".format))
