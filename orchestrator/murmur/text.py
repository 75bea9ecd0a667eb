"""Text files as people save them, JSON as we store it and as a sandbox may send it, and text cut to size."""

import codecs
import json
from pathlib import Path
from typing import Any, Literal

from murmur.errors import MurError, io_error

MAX_FILE_BYTES = 16 << 20  # several times the largest context window
MAX_JSON_DEPTH = 100  # far enough below Python's limit that whatever walks the value later can

_AS_UTF_8 = "save the file as UTF-8"


def read_capped(path: Path, limit: int, hint: str | None = None) -> bytes:
    """One byte more than `limit` of a file that is over it. `hint` is for a file that is missing."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise io_error(error, f"read {path}", hint) from None


def read_text(path: Path, hint: str | None = None) -> str:
    """`hint` is for a file that is missing."""
    return decode_text(read_capped(path, MAX_FILE_BYTES, hint), str(path))


def decode_text(data: bytes, place: str) -> str:
    """UTF-8, or what a BOM announces, with any line ending. Errors call it `place`."""
    if len(data) > MAX_FILE_BYTES:
        raise MurError("E-IO-003", f"{place} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    encoding = encoding_of(data)
    try:
        text = _plain_lines(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = _plain_lines(data[: error.start].decode(encoding)).count("\n") + 1
        raise MurError("E-IO-003", f"{place}:{line}: not {encoding.upper()} text", _AS_UTF_8) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise MurError("E-IO-003", f"{place}:{line}: not text: it holds a NUL byte", _AS_UTF_8)
    return text


def encoding_of(start: bytes) -> str:
    """By a file's first four bytes."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8"


def _plain_lines(text: str) -> str:
    """Any line may start with a BOM, in a file that was joined from several."""
    return text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").replace("\n\ufeff", "\n")


def compact_json(value: object, *, sort_keys: bool = False) -> bytes:
    """UTF-8 with no spaces. Half a surrogate pair, which a model can produce, stays a JSON escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.encode(errors="backslashreplace")


def parse_json(data: bytes) -> Any:
    """Only what can be written again as valid JSON. Raises ValueError."""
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
    """Makes one character of each pair. `lone` is what becomes of a half."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", lone)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def stderr_tail(stderr: str) -> str:
    """The last line of what a program said, to follow a message about it. Empty if it said nothing."""
    return "".join(f": {shorten(line, 300)}" for line in stderr.strip().splitlines()[-1:])


def cut_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[murmur] {len(text) - limit:,} characters were cut here.\n{text[-(limit // 2) :]}"
