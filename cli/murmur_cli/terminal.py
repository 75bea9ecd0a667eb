"""Printing for people. Text from a model, a command or a file never gets to control the terminal."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

from murmur.errors import MurError, MurErrors, Notice, io_error
from murmur_cli.bars import bars

# Control characters but for tab and newline, and those that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def prepare_streams() -> None:
    """Makes the standard streams safe to use: bad text is replaced, and a closed stream becomes /dev/null.

    Otherwise the next file to be opened would take a closed stream's place.
    """
    for name in ("stdin", "stdout", "stderr"):
        if stream := getattr(sys, name):
            stream.reconfigure(errors="replace")
        else:
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115


def printable(text: str) -> str:
    """Escapes the characters that could control a terminal. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """As `printable`, but also escapes newlines and turns tabs into spaces."""
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def styled(text: str, style: str, stream: TextIO | None = None) -> str:
    """Colours text, if the stream is a terminal that allows it.

    `text` must be printable already. The stream is stderr unless another is given.
    """
    plain = not (stream or sys.stderr).isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def print_out(line: str = "") -> None:
    """Prints a line to stdout, at once. A closed pipe, as after `head`, is ignored: it must not end a session."""
    _print(sys.stdout, line)


def write(pieces: Iterable[str | bytes | None]) -> None:
    """Streams long output to stdout. It stops early at a closed pipe, as after `head`. A None flushes."""
    try:
        for piece in pieces:
            if piece is None:
                sys.stdout.flush()
            elif isinstance(piece, bytes):
                sys.stdout.buffer.write(piece)
            else:
                sys.stdout.write(piece)
        sys.stdout.flush()
    except OSError as error:
        _silence(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise io_error(error, "write the output") from None


def print_err(line: str = "") -> None:
    """Prints a line to stderr."""
    _print(sys.stderr, line)


def show_error(error: MurError) -> None:
    for each in error.errors if isinstance(error, MurErrors) else [error]:
        _show(styled(f"error[{each.code}]", "red"), each.message, each.hint)


def show_notice(notice: Notice) -> None:
    """Prints a warning or a note. Progress is shown only on a terminal, where long work gets a bar."""
    if notice.level != "progress":
        _show(
            styled(notice.level, "yellow" if notice.level == "warning" else "cyan"),
            notice.message,
            notice.hint,
        )
    elif sys.stderr.isatty() and not notice.work:
        print_err(styled(f"  {one_line(notice.message)}", "dim"))
    if notice.work and sys.stderr.isatty():
        bars.add(notice.message, notice.work)


def _show(label: str, message: str, hint: str | None) -> None:
    print_err(f"{label}: {printable(message)}")
    if hint:
        print_err(f"  hint: {printable(hint)}")


def _print(stream: TextIO, line: str) -> None:
    try:
        with bars.paused():
            print(line, file=stream, flush=True)
    except OSError:
        _silence(stream)


def _silence(stream: TextIO) -> None:
    """Points a broken stream at /dev/null, or what is still in its buffer would fail again at each flush."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
