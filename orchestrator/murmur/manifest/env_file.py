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

# The syntax is python-dotenv's. Its parser is not used: it needs hundreds of bytes for each character of a quoted
# value, and time that is quadratic in a run of spaces. No group repeats here, so time and memory are linear.
_BLANK = re.compile(r"\s*")
_EXPORT = re.compile(r"export[^\S\n]+")
_NAME = re.compile(r"(?:'([^']+)'|([^=#\s'][^=#\s]*+))[^\S\n]*+=[^\S\n]*")
_UNQUOTED_END = re.compile(r"\n|(?<=\s)#|\Z")
_LINE_END = re.compile(r"[^\S\n]*+(?:#.*)?(?:\n|\Z)")
_ESCAPE_OR_QUOTE = re.compile(r"\\.|['\"]", re.DOTALL)
_ESCAPES = {"'": re.compile(r"\\[\\']"), '"': re.compile(r"\\[\\'\"abfnrtv]")}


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
        try:
            name, value, end = _statement(text, start)
        except ValueError:
            hint = "fix it, or pass --no-env-file"
            raise MurError("E-IO-003", f"{path}:{line}: not a NAME=value line", hint) from None
        if name:
            if variables.get(name, value) != value:
                notify(Notice("warning", f"{path}:{line}: {name}: repeated; line {lines[name]} is ignored", "keep one"))
            variables[name], lines[name] = value, line
    return variables


def _statement(text: str, start: int) -> tuple[str, str, int]:
    """The name and the value at `start`, which are empty for a comment, and where they end. Raises ValueError."""
    name, value, end = "", "", export.end() if (export := _EXPORT.match(text, start)) else start
    if assignment := _NAME.match(text, end):
        name, (value, end) = assignment[1] or assignment[2], _value(text, assignment.end())
    elif not text.startswith("#", end):
        raise ValueError("no name")
    if not (rest := _LINE_END.match(text, end)):
        raise ValueError("text after the closing quote")
    return name, value, rest.end()


def _value(text: str, start: int) -> tuple[str, int]:
    """The value at `start`, and where it ends. Raises ValueError if its quote is not closed."""
    if (quote := text[start : start + 1]) not in _ESCAPES:
        end = next(_UNQUOTED_END.finditer(text, start)).start()
        return text[start:end].rstrip(), end
    for found in _ESCAPE_OR_QUOTE.finditer(text, start + 1):
        if found[0] == quote:
            escaped = text[start + 1 : found.start()]
            return _ESCAPES[quote].sub(lambda each: codecs.decode(each[0], "unicode-escape"), escaped), found.end()
    raise ValueError("no closing quote")
