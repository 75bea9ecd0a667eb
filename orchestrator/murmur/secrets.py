"""Values that must reach no record and no error, and no sandbox unless the manifest says so."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote, urlsplit

T = TypeVar("T")

MASK = "[redacted]"
SHORTEST = 8  # local servers take keys such as "none" or "ollama", and masking those would ruin ordinary text
SHORTEST_DECLARED = 4
# The start of a token that names its issuer.
TOKEN_PREFIX = r"sk-(?:ant-|proj-)?|[sr]k_live_|gh[opsur]_|github_pat_|glpat-|xox[abps]-|hf_|npm_|pypi-|AIza"

# What shows itself to be a credential in a command line, whoever it belongs to. Group 1 is kept. The rest can hold no
# syntax of a shell's, or a model could keep a command out of the record by making it look like a password.
_TOKEN = r"(?=[\w.~+/=-]{0,99}\d)\w[\w.~+/=-]{7,}"
_CREDENTIAL_SHAPES = (
    r"(?i)(authorization: {0,3}(?:bearer|basic|token) {1,3})[\w.~+/=-]{8,}",
    rf"(?i)((?:api[-_]?key|access[-_]key|secret[-_]key|token|secret|password)(?:=|: {{0,3}})['\"]?){_TOKEN}",
    rf"(--(?:api-?key|token|secret|password) {{1,3}}['\"]?){_TOKEN}",
    r"(://[^\s:/@]{0,256}:)[\w.~%+=!*-]{1,1024}(?=@)",
    rf"()(?<![\w/-])(?:{TOKEN_PREFIX})(?=[\w-]{{0,99}}\d)[\w-]{{30,}}",
)


class Secrets:
    """A set of secret values, which it finds and masks in text and in JSON values."""

    def __init__(
        self, values: Iterable[str | None] = (), declared: Iterable[str] = (), others: Iterable[str] = ()
    ) -> None:
        """`declared` are the secrets that a sandbox is given. It may print them encoded, so those forms are masked too.

        `others` are the user's credentials that the capsule does not name. They are masked only in the record of a
        command: they are a guess, and a model that was shown a mask in a file would write it back.
        """
        known = {value for value in values if value and len(value) >= SHORTEST}
        self._credentials = {*known, *others}
        known |= {form for value in declared for form in _forms(value) if len(form) >= SHORTEST_DECLARED}
        self._values = _longest_first(known)
        self.longest = max(map(len, known), default=0)

    def __bool__(self) -> bool:
        return bool(self._values)

    def found_in_text(self, text: str) -> bool:
        """Whether the text holds a secret. One shorter than `SHORTEST` does not count."""
        return any(value in text for value in self._values if len(value) >= SHORTEST)

    def found_in_json(self, value: object) -> bool:
        """Whether any string of a JSON value holds a secret.

        The JSON's text may spell one with escapes, which `found_in_text` would miss.
        """
        if isinstance(value, dict):
            return any(map(self.found_in_json, (*value, *value.values())))
        if isinstance(value, list):
            return any(map(self.found_in_json, value))
        return isinstance(value, str) and self.found_in_text(value)

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def mask_json(self, value: Any) -> Any:
        """Masks each string in a JSON value."""
        return _map_strings(self.mask, value)

    def mask_command(self, command: T, also: Collection[str] = ()) -> T:
        """Masks a command line, or a tool's JSON input, that is to be shown or stored.

        Any credential counts here. `also` holds those that only this command was given.
        """
        values = _longest_first({*self._in_commands, *_long_forms(also)}) if also else self._in_commands

        def mask(text: str) -> str:
            for value in values:
                text = text.replace(value, MASK)
            for shape in _CREDENTIAL_SHAPES:
                text = re.sub(shape, rf"\1{MASK}", text)
            return text

        return cast(T, _map_strings(mask, command))

    @cached_property
    def _in_commands(self) -> list[str]:
        return _longest_first({*_long_forms(self._credentials), *self._values})

    def mask_around_cut(self, head: str, tail: str) -> tuple[str, str]:
        """Masks the two ends of a text whose middle was cut out, and what could be part of a secret at each cut."""
        head, tail = self.mask(head.rstrip("\ufffd")), self.mask(tail.lstrip("\ufffd"))  # a character may be cut too
        before = max((_overlap(head, value) for value in self._values), default=0)
        after = max((_overlap(value, tail) for value in self._values), default=0)
        return head[:-before] + MASK if before else head, MASK + tail[after:] if after else tail


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {change(name): _map_strings(change, inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_map_strings(change, inner) for inner in value)
    return change(value) if isinstance(value, str) else value


def _overlap(first: str, second: str) -> int:
    """The length of the longest end of `first` with which `second` starts."""
    sizes = range(min(len(first), len(second)), 0, -1)
    return next((size for size in sizes if first[-size] == second[0] and first.endswith(second[:size])), 0)


def _longest_first(values: Iterable[str]) -> list[str]:
    """The order in which to mask, since one value may be part of another."""
    return sorted(values, key=len, reverse=True)


def _long_forms(values: Iterable[str]) -> Iterator[str]:
    return (form for value in values for form in _forms(value) if len(form) >= SHORTEST)


def _forms(value: str) -> Iterator[str]:
    """The forms in which a secret may be printed.

    They are the value itself, its spelling in JSON, a URL, a command line and a host name, each of its lines, and the
    password of each URL in it.
    """
    yield from (value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
    yield shlex.quote(f" {value}")[2:-1]  # as it stands inside a quoted word
    yield from (form for form in (value.lower(), *map(str.strip, value.splitlines())) if len(form) >= SHORTEST)
    yield from url_credentials(value)


def url_credentials(value: str) -> Iterator[str]:
    """The credentials of the URLs in a value, as written and decoded."""
    return (form for written in written_credentials(value) for form in (written, unquote(written)))


def written_credentials(value: str) -> Iterator[str]:
    """The password of each URL in a value, or its user if it has only that."""
    for word in value.split() if "@" in value else ():  # pip takes a list of indexes in one variable
        with suppress(ValueError):
            url = urlsplit(re.sub(r"^[\w.-]+=", "", word))  # each of uv's may start with a name
            if credential := url.password or url.username:
                yield credential
