"""`--tokens`: the callers, with the token and the limits of each.

No message here shows any part of a line, which may be a token.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from murmur.a2a.access import TOKEN_FORM
from murmur.errors import MurError, io_error
from murmur.text import read_text

_CALLER = re.compile(r"[\w.@-]{1,253}")
_HINT = "--tokens takes a file of `caller: token` lines, or a folder with a file for each caller"
_LIMITS = "capsules=NAME,NAME, sessions=N and daily-tokens=N"


@dataclass(frozen=True)
class Caller:
    """Someone who may call a server. A limit that is None does not apply."""

    name: str
    token: str = field(default="", repr=False)
    capsules: frozenset[str] | None = None
    sessions: int | None = None  # at once
    daily_tokens: int | None = None

    def may_use(self, capsule: str) -> bool:
        return self.capsules is None or capsule in self.capsules


def read_tokens(path: Path) -> tuple[dict[str, Caller], list[MurError]]:
    """Returns the callers by name, and an error for each entry that was left out."""
    callers: dict[str, Caller] = {}
    errors = []
    try:
        for place, name, text in _in_folder(path) if path.is_dir() else _in_file(path):
            try:
                callers[name] = _parse(name, text, callers)
            except ValueError as error:
                errors.append(MurError("E-A2A-001", f"{place}: {error}", _HINT))
    except MurError as error:
        errors.append(error)
    if not callers and not errors:
        errors.append(MurError("E-A2A-001", f"{path} names no caller", _HINT))
    return callers, errors


def _parse(name: str, text: str, earlier: dict[str, Caller]) -> Caller:
    token, *options = re.sub(r"\s#.*", "", text.strip()).split() or [""]
    if not token:
        raise ValueError("there is no token")
    if not _CALLER.fullmatch(name):
        raise ValueError("a caller's name is made of letters, digits and . _ @ -")
    if not TOKEN_FORM.fullmatch(token):
        raise ValueError("the token holds a character that is not ASCII")
    if name in earlier:
        raise ValueError("this caller is named twice")
    if any(each.token == token for each in earlier.values()):
        raise ValueError("another caller has the same token")
    return Caller(name, token, **_limits(options))


def _limits(options: list[str]) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    for option in options:
        key, _, value = option.partition("=")
        if key not in ("capsules", "sessions", "daily-tokens"):
            raise ValueError(f"the token holds a space, or is followed by something other than {_LIMITS}")
        if key.replace("-", "_") in limits:
            raise ValueError(f"{key} is given twice")
        if key == "capsules":
            if not all(names := value.split(",")):
                raise ValueError("capsules takes names with a comma, and no space, between them")
            limits[key] = frozenset(names)
        elif re.fullmatch(r"[0-9]+(_[0-9]+)*", value):
            limits[key.replace("-", "_")] = int(value)
        else:
            raise ValueError(f"{key} takes a whole number, such as 4 or 1_000_000")
    return limits


def _in_folder(folder: Path) -> Iterator[tuple[str, str, str]]:
    try:
        files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    except OSError as error:
        raise io_error(error, f"read {folder}") from None
    unread = None
    for file in files:
        try:
            yield str(file), file.name, read_text(file, hint=_HINT)
        except MurError as error:  # it must not lock out the callers after it
            unread = unread or error
    if unread:
        raise unread


def _in_file(file: Path) -> Iterator[tuple[str, str, str]]:
    for number, line in enumerate(read_text(file, hint=_HINT).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            caller, _, text = (part.strip() for part in line.partition(":"))
            yield f"{file}:{number}", caller, re.sub(r"""^(['"])(.*?)\1(?=\s|$)""", r"\2", text)
