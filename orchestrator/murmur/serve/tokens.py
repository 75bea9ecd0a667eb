"""`--tokens`: the callers, and the token of each. No message here shows any part of a line, which may be a token."""

import re
from collections.abc import Iterator
from pathlib import Path

from murmur.a2a.access import TOKEN_FORM
from murmur.errors import MurError, io_error
from murmur.text import read_text

_CALLER = re.compile(r"[\w.@-]{1,253}")
_HINT = "--tokens takes a file of `caller: token` lines, or a folder with a file for each caller"


def read_tokens(path: Path) -> dict[str, str]:
    """Returns each caller's token, from a file of `caller: token` lines or a folder with a file for each caller."""
    tokens: dict[str, str] = {}
    for place, caller, token in _in_folder(path) if path.is_dir() else _in_file(path):
        if problem := _problem(caller, token, tokens):
            raise MurError("E-A2A-001", f"{place}: {problem}", _HINT)
        tokens[caller] = token
    if not tokens:
        raise MurError("E-A2A-001", f"{path} names no caller", _HINT)
    return tokens


def _problem(caller: str, token: str, earlier: dict[str, str]) -> str | None:
    if not token:
        return "there is no token"
    if not _CALLER.fullmatch(caller):
        return "a caller's name is made of letters, digits and . _ @ -"
    if not TOKEN_FORM.fullmatch(token):
        return "the token holds a space or a character that is not ASCII"
    if caller in earlier:
        return "this caller is named twice"
    return "another caller has the same token" if token in earlier.values() else None


def _in_folder(folder: Path) -> Iterator[tuple[str, str, str]]:
    try:
        files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    except OSError as error:
        raise io_error(error, f"read {folder}") from None
    for file in files:
        yield str(file), file.name, read_text(file, hint=_HINT).strip()


def _in_file(file: Path) -> Iterator[tuple[str, str, str]]:
    for number, line in enumerate(read_text(file, hint=_HINT).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            caller, _, token = (part.strip() for part in line.partition(":"))
            is_quoted = len(token) > 1 and token[0] == token[-1] and token[0] in "'\""
            yield f"{file}:{number}", caller, token[1:-1] if is_quoted else token
