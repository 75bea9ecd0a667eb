"""Streams long output to stdout. All text passes through here, so none can control the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain

from murmur_cli.terminal import one_line, styled, write

_HIGHLIGHTS = re.compile(r"(?P<bold>^── .*|^Session .*)|(?P<green>✓|\(B better\))|(?P<red>✗|\(A better\))")


def print_lines(lines: Iterable[str | None]) -> None:
    """Prints lines, with control characters escaped. A None flushes, for when the next line may be long in coming."""
    finish = _highlight if sys.stdout.isatty() else one_line
    write(None if line is None else finish(line.rstrip(" ")) + "\n" for line in lines)


def print_json(value: object) -> None:
    """Prints a value as one line of ASCII JSON. An iterator among a dict's values is streamed as a list."""
    write(chain(json_pieces(value), "\n"))


def _highlight(line: str) -> str:
    return _HIGHLIGHTS.sub(lambda match: styled(match[0], str(match.lastgroup), sys.stdout), one_line(line))


def json_pieces(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{json.dumps(str(key))}: "
            yield from json_pieces(item)
        yield "}"
    elif isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield f"{', ' if index else ''}{json.dumps(item)}"
        yield "]"
    else:
        yield json.dumps(value)
