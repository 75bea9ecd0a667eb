"""Reads a `.env`, which may be a file, or a pipe that a password manager writes to."""

import codecs
import os
import re
import stat
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.links import refuse_replaced
from murmur.text import MAX_FILE_BYTES, decode_text, read_capped, read_text

PIPE_SECONDS = 15  # a password manager may first ask its user

# The syntax is python-dotenv's. Its parser needs hundreds of bytes for each character of a quoted value, and time
# that is quadratic in a run of spaces. Here no repetition gives back what it has matched, so both are linear.
_STATEMENT = re.compile(
    r"""
    (?:export[^\S\n]++)?+
    (?:
        (?:'(?P<quoted_name>[^']++)'|(?P<name>[^=\#\s'][^=\#\s]*+)) [^\S\n]*+ =
        (?:
            [^\S\n]++(?=\#)
            | [^\S\n]*+ (?:
                '(?P<single>(?:[^'\\]++|\\.)*+)'
                | "(?P<double>(?:[^"\\]++|\\.)*+)"
                | (?!['"])(?P<bare>(?:\S++|[^\S\n]++(?![\#\n]|\Z))*+)
            )
        )
    )?
    [^\S\n]*+ (?:\#[^\n]*+)?+ (?:\n|\Z)
    """,
    re.VERBOSE | re.DOTALL,
)
_BLANK = re.compile(r"\s*")
_ESCAPES = {"single": re.compile(r"\\[\\']"), "double": re.compile(r"\\[\\'\"abfnrtv]")}


def read_env_file(path: Path, notify: Notify, *, is_needed: bool) -> dict[str, str]:
    """The variables of a `.env`. A folder, a socket, a device or a link to nothing has none.

    A pipe is read only if it `is_needed`, since its writer may ask the user to unlock it, and may write only once.
    """
    refuse_replaced(path)
    if os.path.isfile(path):
        return parse_env_file(read_text(path), path, notify)
    if not is_needed or not os.path.exists(path) or not stat.S_ISFIFO(path.stat().st_mode):
        return {}
    try:
        data = read_capped(path, MAX_FILE_BYTES, pipe_seconds=PIPE_SECONDS)
    except MurError as error:
        notify(Notice("warning", error.message, "start or unlock the program that supplies it"))
        return {}
    return parse_env_file(decode_text(data, str(path)), path, notify)


def parse_env_file(text: str, path: Path, notify: Notify) -> dict[str, str]:
    """Parses a `.env`. Of two values for one name the last counts, as it does for other programs that read it."""
    variables: dict[str, str] = {}
    lines: dict[str, int] = {}
    line, start, end = 1, 0, 0
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line, start = line + text.count("\n", start, blank.end()), blank.end()
        if not (statement := _STATEMENT.match(text, start)):
            raise MurError("E-IO-003", f"{path}:{line}: not a NAME=value line", "fix it, or pass --no-env-file")
        end = statement.end()
        if name := statement["name"] or statement["quoted_name"]:
            value = _value(statement)
            if variables.get(name, value) != value:
                notify(Notice("warning", f"{path}:{line}: {name}: repeated; line {lines[name]} is ignored", "keep one"))
            variables[name], lines[name] = value, line
    return variables


def _value(statement: re.Match[str]) -> str:
    for quoting, escapes in _ESCAPES.items():
        if value := statement[quoting]:
            return escapes.sub(lambda escape: codecs.decode(escape[0], "unicode-escape"), value)
    return statement["bare"] or ""
