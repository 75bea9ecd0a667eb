"""Compares a session's trace and blobs with its seal, and says what has changed. Any of them may be hostile."""

import difflib
import hashlib
import os
from array import array
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Literal

from murmur.disk import NotRegularFileError, open_regular
from murmur.errors import MurError, io_error
from murmur.trace.addresses import created_at
from murmur.trace.reader import is_running
from murmur.trace.seal import CHECKSUM_BYTES, SEAL_PATH, RecordDigest, Seal, Statement
from murmur.trace.seal_key import PublicKey
from murmur.trace.writer import BLOBS_FOLDER, TRACE_FILE

MAX_SEAL_BYTES = 1 << 30
MAX_COMPARED_LINES = 5000  # between the first change and the last. Beyond that, they are reported as one
PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class Problem:
    """One way in which a record is not what its seal says."""

    kind: Literal["changed", "missing", "added", "cut", "bad_seal", "other_key", "other_session"]
    file: str  # from the session's folder
    detail: str
    line: int | None = None  # the first: as it was sealed if it is missing, else as the trace is now


@dataclass(frozen=True)
class Verdict:
    """What a session's seal shows."""

    status: Literal["verified", "failed", "unsealed"]
    seal: Seal | None = None
    problems: tuple[Problem, ...] = ()
    is_running: bool = False


def verify(trace: Path, trusted: Collection[PublicKey]) -> Verdict:
    """Judges the record that a trace is part of. Raises MurError if a file is there, and cannot be read."""
    trace = trace.parent.resolve() / trace.name
    running = is_running(trace)  # asked first, since a session is sealed before it lets go
    try:
        with _opened(trace.parent / SEAL_PATH) as file:
            seal = Seal.parse(file.read(MAX_SEAL_BYTES))
    except FileNotFoundError:
        if not os.path.lexists(trace):
            hint = "`mur trace list` shows the recorded sessions"
            raise MurError("E-IO-001", f"cannot read {trace}: not found", hint) from None
        return Verdict("unsealed", is_running=running)
    except ValueError as error:
        return Verdict("failed", problems=(Problem("bad_seal", SEAL_PATH, f"the seal {error}"),))
    said = seal.statement
    if seal.key not in trusted:
        problems = [Problem("other_key", SEAL_PATH, f"it is signed by another key, {seal.key}")]
    elif created_at(trace) is not None and trace.parent.name != said.session_id:
        problems = [Problem("other_session", SEAL_PATH, f"it is the seal of another session, {said.session_id}")]
    else:
        problems = [*_check_trace(trace, said), *_check_blobs(trace.with_name(BLOBS_FOLDER), said.blobs)]
    return Verdict("failed" if problems else "verified", seal, tuple(problems))


def _check_trace(trace: Path, sealed: Statement) -> Iterator[Problem]:
    digest, is_mid_line = RecordDigest(), False
    try:
        with _opened(trace) as file:
            while piece := file.readline(PIECE_BYTES):
                is_mid_line = not piece.endswith(b"\n")
                digest.add(piece, ends_line=not is_mid_line)
    except (FileNotFoundError, ValueError) as error:
        yield _unusable(TRACE_FILE, error)
        return
    whole_lines = digest.statement(sealed.session_id)
    if whole_lines.trace_sha256 == sealed.trace_sha256:
        return
    then, now = sealed.line_checksums, whole_lines.line_checksums
    if len(now) < len(then) and then.startswith(now) and digest.size < sealed.trace_bytes:
        kept, had = len(now) // CHECKSUM_BYTES, len(then) // CHECKSUM_BYTES
        yield Problem("cut", TRACE_FILE, f"it is cut: {kept:,} of its {had:,} lines are whole", kept + 1)
        return
    if is_mid_line:
        digest.add(b"")
    found = list(_changed_lines(_numbers(then), _numbers(digest.statement(sealed.session_id).line_checksums)))
    yield from found or [Problem("changed", TRACE_FILE, "it was changed")]


def _changed_lines(then: "array[int]", now: "array[int]") -> Iterator[Problem]:
    shorter = min(len(then), len(now))
    start = next((index for index in range(shorter) if then[index] != now[index]), shorter)
    end = next((index for index in range(shorter - start) if then[-1 - index] != now[-1 - index]), shorter - start)
    old, new = then[start : len(then) - end], now[start : len(now) - end]
    if max(len(old), len(new)) > MAX_COMPARED_LINES and old and new:
        yield Problem("changed", TRACE_FILE, f"there are changes in {_lines(start, start + len(new))}", start + 1)
        return
    for tag, *places in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        old_start, old_end, new_start, new_end = (start + each for each in places)
        was, lines = _lines(old_start, old_end), _lines(new_start, new_end)
        if tag == "delete":
            yield Problem("missing", TRACE_FILE, f"{was} removed", old_start + 1)
        elif tag == "insert":
            yield Problem("added", TRACE_FILE, f"{lines} added", new_start + 1)
        elif tag == "replace":
            is_even = old_end - old_start == new_end - new_start
            detail = f"{lines} changed" if is_even else f"{lines} put in place of {was}"
            yield Problem("changed", TRACE_FILE, detail, new_start + 1)


def _check_blobs(folder: Path, sealed: frozenset[str]) -> Iterator[Problem]:
    try:
        present = set(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        present = set()
    except OSError as error:
        raise io_error(error, f"list {folder}") from None
    for name in sorted(sealed | present):
        shown = f"{BLOBS_FOLDER}/{name}"
        if name not in sealed:
            yield Problem("added", shown, "it was added")
        elif name not in present:  # so a name in a seal never leads out of the folder
            yield _unusable(shown, FileNotFoundError())
        else:
            try:
                with _opened(folder / name) as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != name:
                        yield Problem("changed", shown, "it was changed")
            except (FileNotFoundError, ValueError) as error:
                yield _unusable(shown, error)


def _unusable(file: str, error: Exception) -> Problem:
    is_missing = isinstance(error, FileNotFoundError)
    return Problem("missing", file, "it is missing") if is_missing else Problem("changed", file, f"it {error}")


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    """Raises FileNotFoundError, ValueError for what is not a plain file, and otherwise MurError."""
    try:
        with open_regular(path) as file:
            yield file
    except NotRegularFileError:
        raise ValueError("is not a plain file") from None
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError from None
    except OSError as error:
        raise io_error(error, f"read {path}") from None


def _numbers(checksums: bytes) -> "array[int]":
    return array("I", checksums[: len(checksums) - len(checksums) % CHECKSUM_BYTES])


def _lines(start: int, end: int) -> str:
    return f"line {end}" if end - start == 1 else f"lines {start + 1} to {end}"
