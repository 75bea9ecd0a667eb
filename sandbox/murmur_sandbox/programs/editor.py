"""`murmur-tool-editor`. It reads and writes the same JSON as any native tool."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from typing import Any

MAX_FILE_BYTES = 32 << 20
PAGE_BYTES = 48 << 10  # below the host's cap on a result, so that a page is never cut in the middle
MAX_MATCHES = 150
MATCH_CHARACTERS = 200
NOT_SEARCHED = (".git", ".murmur", ".capsule-home", ".venv", "node_modules", "__pycache__")


class EditError(Exception):
    pass


def read_file(arguments: dict[str, Any]) -> str:
    path, first = _text(arguments, "path"), arguments.get("start_line") or 1
    if type(first) is not int or first < 1:
        raise EditError("start_line must be a whole number, from 1.")
    lines = _read(path).splitlines(keepends=True)
    if first > max(len(lines), 1):
        raise EditError(f"{path} has only {len(lines)} lines.")
    page = bytearray()
    for number, line in enumerate(lines[first - 1 :], first):
        if page and len(page) + len(line) > PAGE_BYTES:
            page += b"[murmur] The file has %d lines. For more, pass start_line %d." % (len(lines), number)
            break
        page += line if len(line) <= PAGE_BYTES else line[:PAGE_BYTES] + b"\n[murmur] This line was cut.\n"
    return page.decode(errors="replace") or f"[murmur] {path} is empty."


def write_file(arguments: dict[str, Any]) -> str:
    path, data = _text(arguments, "path"), _text(arguments, "content", may_be_empty=True).encode()
    _write(path, data)
    return f"Wrote {len(data):,} bytes to {path}."


def replace_in_file(arguments: dict[str, Any]) -> str:
    """Works on bytes, so that the rest of the file stays as it was, in whatever encoding."""
    path = _text(arguments, "path")
    old, new = _text(arguments, "old_string").encode(), _text(arguments, "new_string", may_be_empty=True).encode()
    data = _read(path)
    if 0 < data.count(b"\n") == data.count(b"\r\n"):  # models write \n, whatever they were shown
        old, new = (re.sub(rb"\r?\n", b"\r\n", each) for each in (old, new))
    first = data.find(old)
    if first < 0:
        raise EditError(f"old_string is not in {path}, so nothing changed. It must match exactly, spaces included.")
    second = data.find(old, first + 1)
    if second >= 0:
        places = f"it starts on line {_line_of(data, first)}, and again on line {_line_of(data, second)}"
        raise EditError(f"old_string is not unique in {path}, so nothing changed: {places}. Give more of its context.")
    _write(path, data[:first] + new + data[first + len(old) :])
    return f"Replaced the text at line {_line_of(data, first)} of {path}."


def find_in_files(arguments: dict[str, Any]) -> str:
    try:
        pattern = re.compile(_text(arguments, "pattern"))
    except re.error as error:
        raise EditError(f"pattern is not a regular expression: {error}.") from None
    matches = []
    for path in _files(_text(arguments, "dir") if arguments.get("dir") else "."):
        with contextlib.suppress(OSError, EditError):
            for number, line in enumerate(_read(path).splitlines(), 1):
                text = line.decode(errors="replace")
                if pattern.search(text):
                    matches.append(f"{path}:{number}: {text[:MATCH_CHARACTERS]}")
        if len(matches) > MAX_MATCHES:
            return "\n".join([*matches[:MAX_MATCHES], "[murmur] There are more. Narrow the pattern or the folder."])
    return "\n".join(matches) or "Nothing matches."


OPERATIONS = {each.__name__: each for each in (read_file, write_file, replace_in_file, find_in_files)}


def _text(arguments: dict[str, Any], name: str, *, may_be_empty: bool = False) -> str:
    value = arguments.get(name)
    if not isinstance(value, str) or not (value or may_be_empty):
        raise EditError(f"{arguments['operation']} needs {name}, as text.")
    return value


def _line_of(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def _status(path: str) -> os.stat_result:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise EditError(f"{path} is not a file.")
    return status


def _read(path: str) -> bytes:
    if _status(path).st_size > MAX_FILE_BYTES:
        raise EditError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB.")
    with open(path, "rb") as file:
        data = file.read()
    if b"\0" in data:
        raise EditError(f"{path} is not UTF-8 text.")
    return data


def _write(path: str, data: bytes) -> None:
    """By a rename, so that a full disk loses nothing."""
    mode = None
    if os.path.exists(path):
        mode = stat.S_IMODE(_status(path).st_mode)
        os.close(os.open(path, os.O_WRONLY))  # a rename would pass over the file's own mode
    real = os.path.realpath(path)
    os.makedirs(os.path.dirname(real), exist_ok=True)
    draft = os.path.join(os.path.dirname(real), f".edit-{os.urandom(4).hex()}")
    try:
        with open(draft, "xb") as file:
            file.write(data)
        if mode is not None:
            os.chmod(draft, mode)
        os.replace(draft, real)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EROFS, errno.EACCES):
            raise
        with open(real, "wb") as file:  # it may be a mount of its own, or in a folder that is read-only
            file.write(data)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _files(root: str) -> Iterator[str]:
    if not stat.S_ISDIR(os.stat(root).st_mode):
        yield root
    for folder, folders, names in os.walk(root):
        # A session's records repeat all that was said, the pattern included.
        records = ("trace.jsonl", "blobs", "logs") if {"trace.jsonl", "MURMUR.md"} <= set(names) else ()
        folders[:] = sorted(set(folders) - {*NOT_SEARCHED, *records})
        yield from (os.path.normpath(os.path.join(folder, name)) for name in sorted(names) if name not in records)


def main() -> None:
    arguments = json.loads(json.loads(sys.stdin.buffer.read())["data"])
    try:
        operation = OPERATIONS.get(str(arguments.get("operation")))
        if not operation:
            raise EditError(f"operation must be one of {', '.join(OPERATIONS)}.")
        result = {"status": "passed", "data": operation(arguments)}
    except OSError as error:
        result = {"status": "failed", "summary": f"{arguments.get('path') or arguments.get('dir')}: {error.strerror}."}
    except (EditError, ValueError) as error:
        result = {"status": "failed", "summary": str(error)}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
