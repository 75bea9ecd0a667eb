"""Reads text files, writes and parses JSON safely, and shortens text."""

import json
import os
import stat
from pathlib import Path
from typing import Any, Literal

from murmur.errors import MurError, io_error
from murmur.pipes import PipeError, read_pipe

MAX_FILE_BYTES = 16 << 20  # several times the largest context window
MAX_JSON_DEPTH = 100  # far enough below Python's limit that whatever walks the value later can

_HOLDS_NUL = "not text: it holds a NUL byte"


def read_capped(path: Path, limit: int, hint: str | None = None, *, pipe_seconds: float | None = None) -> bytes:
    """Reads at most `limit` + 1 bytes, so that the caller can tell a file that is too large.

    Raises MurError if the file cannot be read, with `hint` if it is missing. A pipe must have a writer, which is given
    `pipe_seconds` to finish.
    """
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
                return read_pipe(file.fileno(), limit + 1, pipe_seconds)
            os.set_blocking(file.fileno(), True)  # it may be a terminal
            return file.read(limit + 1)
    except PipeError as error:
        raise MurError("E-IO-003", f"cannot read {path}: {error}") from None
    except OSError as error:
        raise io_error(error, f"read {path}", hint) from None


def read_text(path: Path, hint: str | None = None) -> str:
    """Reads a text file, as `decode_text` decodes it. Raises MurError, with `hint` if the file is missing."""
    return decode_text(read_capped(path, MAX_FILE_BYTES, hint), str(path))


def decode_text(data: bytes, place: str) -> str:
    """Decodes UTF-8, or UTF-16 or UTF-32 with a BOM, and ends each line with LF.

    Raises MurError, which names `place` and the line, for any other bytes.
    """
    if len(data) > MAX_FILE_BYTES:
        raise MurError("E-IO-003", f"{place} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    encoding = json.detect_encoding(data)
    if encoding.endswith(("-le", "-be")):  # a guess, made from a leading NUL where there is no BOM
        raise _not_text(place, "", _HOLDS_NUL)
    try:
        text = _normalize_lines(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = _normalize_lines(error.object[: error.start].decode(encoding))
        raise _not_text(place, before, f"not {encoding.removesuffix('-sig').upper()} text") from None
    if "\0" in text:
        raise _not_text(place, text.partition("\0")[0], _HOLDS_NUL)
    return text


def _normalize_lines(text: str) -> str:
    """Ends each line with LF, and drops the BOMs that start lines in a file that was joined from several."""
    return text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _not_text(place: str, before: str, problem: str) -> MurError:
    line = before.count("\n") + 1
    return MurError("E-IO-003", f"{place}:{line}: {problem}", "save the file as UTF-8")


def compact_json(value: object, *, sort_keys: bool = False) -> bytes:
    """Encodes a value as UTF-8 JSON with no spaces. A lone surrogate, which a model can produce, stays an escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.encode(errors="backslashreplace")


def parse_json(data: bytes) -> Any:
    """Parses untrusted JSON into a value that can be written as valid JSON again. Raises ValueError."""
    try:
        value = json.loads(data.decode("utf-8-sig", errors="replace"))
        if is_too_deep(value):
            raise RecursionError
        # This refuses NaN, and mends half a surrogate pair.
        return json.loads(json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_too_deep(value: object) -> bool:
    """Whether a JSON value has more than MAX_JSON_DEPTH levels of lists and objects."""
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        nested = [each for each in level if isinstance(each, (dict, list))]
        if not nested:
            return False
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    return True


def join_surrogates(text: str, lone: Literal["replace", "surrogatepass"]) -> str:
    """Joins each surrogate pair into one character. `lone` is the codec's error handler for an unpaired one."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", lone)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def stderr_tail(stderr: str) -> str:
    """Returns a colon and the last line of a program's stderr, to end an error message. Empty if there is no line."""
    return "".join(f": {shorten(line, 300)}" for line in stderr.strip().splitlines()[-1:])


def cut_middle(text: str, limit: int) -> str:
    """Keeps `limit` characters from the two ends of a text, with a note of how many were cut between them."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[murmur] {len(text) - limit:,} characters were cut here.\n{text[-(limit // 2) :]}"
