"""Values that must reach no record and no error, and no sandbox unless the manifest says so."""

import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit

MASK = "[redacted]"
SHORTEST = 8  # local servers take keys such as "none" or "ollama", and masking those would ruin ordinary text
SHORTEST_DECLARED = 4


class Secrets:
    """A set of secret values, which it finds and masks in text and in JSON values."""

    def __init__(self, values: Iterable[str | None] = (), declared: Iterable[str] = ()) -> None:
        """`declared` are the secrets that a sandbox is given.

        It may print them encoded, so those forms are masked too.
        """
        known = {value for value in values if value and len(value) >= SHORTEST}
        known |= {form for value in declared for form in _forms(value) if len(form) >= SHORTEST_DECLARED}
        self._values = sorted(known, key=len, reverse=True)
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
        if isinstance(value, dict):
            return {self.mask(name): self.mask_json(inner) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.mask_json, value))
        return self.mask(value) if isinstance(value, str) else value

    def mask_around_cut(self, head: str, tail: str) -> tuple[str, str]:
        """Masks the two ends of a text whose middle was cut out, and what could be part of a secret at each cut."""
        head, tail = self.mask(head.rstrip("\ufffd")), self.mask(tail.lstrip("\ufffd"))  # a character may be cut too
        splits = [(value[:at], value[at:]) for value in self._values for at in range(1, len(value))]
        before = max((len(start) for start, _ in splits if head.endswith(start)), default=0)
        after = max((len(end) for _, end in splits if tail.startswith(end)), default=0)
        return head[:-before] + MASK if before else head, MASK + tail[after:] if after else tail


def _forms(value: str) -> Iterator[str]:
    """The forms in which a secret may be printed.

    They are the value itself, its spelling in JSON, a URL, a command line and a host name, each of its lines, and the
    password of each URL in it.
    """
    yield from (value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
    yield shlex.quote(f" {value}")[2:-1]  # as it stands inside a quoted word
    yield from (form for form in (value.lower(), *map(str.strip, value.splitlines())) if len(form) >= SHORTEST)
    for word in value.split():  # pip takes a list of indexes in one variable
        with suppress(ValueError):
            if credential := (url := urlsplit(word)).password or url.username:
                yield from (credential, unquote(credential))
