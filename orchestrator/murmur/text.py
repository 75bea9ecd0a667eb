"""Text files as people save them, and JSON as we store it."""

import codecs
import json
from pathlib import Path

from murmur.errors import MurError, io_error

MAX_FILE_BYTES = 16 << 20  # several times the largest context window


def read_text(path: Path, hint: str | None = None) -> str:
    """Reads UTF-8, or what a BOM announces, with any line ending. `hint` is for a file that is missing."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise io_error(error, f"read {path}", hint) from None
    if len(data) > MAX_FILE_BYTES:
        raise MurError("E-IO-003", f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise MurError("E-IO-003", f"{path}:{line}: not UTF-8 text", "save the file as UTF-8") from None
    if "\0" in text:
        raise MurError("E-IO-003", f"{path} is not text: it holds a NUL byte", "save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


def compact_json(value: object, *, sort_keys: bool = False) -> bytes:
    """UTF-8 with no spaces. Half a surrogate pair, which a model can produce, stays a JSON escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.encode(errors="backslashreplace")


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"
