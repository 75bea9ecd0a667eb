"""Reads `trace.jsonl` as events, a line at a time."""

import fcntl
import io
import json
import os
import stat
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

from murmur.errors import MurError, io_error
from murmur.trace.decoding import FieldError, decode
from murmur.trace.deltas import Expander
from murmur.trace.encoding import MAX_LINE_BYTES
from murmur.trace.events import Event, Inference

POLL_SECONDS = 0.1

_TYPE_KEY = b'{"event_type":"'

E = TypeVar("E", bound=Event)


def read_events(path: Path) -> Iterator[Event]:
    """Yields a trace's events. Raises MurError, which names the line, for one that is malformed.

    Unknown types and keys are skipped, and so is a last line that is incomplete. Deltas are expanded.
    """
    with _opened(path) as file:
        for _, event in _LineReader(path, file).events():
            yield event


def follow_events(path: Path) -> Iterator[Event | None]:
    """Yields a trace's events as they are written, until its session ends. Yields None before each wait for more."""
    with _opened(path) as file:
        lines = _LineReader(path, file)
        while True:
            running = _is_locked(file)  # asked first, so that the last read misses nothing
            for _, event in lines.events(growing=running):
                yield event
            if not running:
                return
            yield None
            time.sleep(POLL_SECONDS)


def is_running(trace_path: Path) -> bool:
    """Whether a live session is writing this trace. False if it cannot be opened."""
    try:
        with _opened(trace_path) as file:
            return _is_locked(file)
    except MurError:
        return False


@dataclass(frozen=True)
class Trace:
    """A trace file, up to the size that it had at one moment.

    It can be read many times with the same result, so no reader need hold it in memory.
    """

    path: Path
    size: int
    running: bool

    @classmethod
    def at(cls, path: Path) -> "Trace":
        with _opened(path) as file:
            running = _is_locked(file)
            return cls(path, os.fstat(file.fileno()).st_size, running)

    def located(self) -> Iterator[tuple[int, Event]]:
        """Yields every event, with the offset of its line."""
        with _opened(self.path) as file:
            yield from _LineReader(self.path, file, self.size).events()

    def only(self, *kinds: type[E]) -> Iterator[E]:
        """Yields the events of these types.

        It is much faster than reading all, since most other lines are not parsed.
        """
        with _opened(self.path) as file:
            for _, event in _LineReader(self.path, file, self.size).events(kinds=kinds):
                if isinstance(event, kinds):
                    yield event

    def events_at(self, offsets: Iterator[int]) -> Iterator[Event]:
        """Yields the events at offsets that `located` gave."""
        expander = Expander()
        with _opened(self.path) as file, closing(self._add_deltas(expander)) as added:
            for offset in offsets:
                file.seek(offset)
                _, event = next(_LineReader(self.path, file, self.size).stored(), (offset, None))
                if isinstance(event, Inference) and event.is_delta:
                    is_added = offset in expander or offset in added  # which reads on, as far as this line
                    event = expander.expand(offset, event) if is_added else None
                if event is None:
                    raise MurError("E-TRC-001", f"{self.path} changed while it was being read")
                yield event

    def _add_deltas(self, expander: Expander) -> Generator[int, None, None]:
        """Adds the trace's deltas to an expander, and yields the offset of each turn that it has passed."""
        with _opened(self.path) as file:
            for offset, _ in _LineReader(self.path, file, self.size, expander).events(kinds=(Inference,)):
                yield offset


class _LineReader:
    """Reads events from an open trace, and keeps its place between calls."""

    def __init__(self, path: Path, file: BinaryIO, size: int | None = None, expander: Expander | None = None) -> None:
        self._path = path
        self._file = file
        self._size = size
        self._offset = file.tell()
        self._number = 0
        self._expander = expander or Expander()

    def events(self, *, kinds: Sequence[type[Event]] = (), growing: bool = False) -> Iterator[tuple[int, Event]]:
        """Yields each event with its offset, and with its whole lists of messages. Call it at the file's start."""
        for offset, event in self.stored(kinds=kinds, growing=growing):
            if isinstance(event, Inference) and event.is_delta:
                self._add(offset, event)
                yield offset, self._expander.expand(offset, event)
            else:
                yield offset, event

    def stored(self, *, kinds: Sequence[type[Event]] = (), growing: bool = False) -> Iterator[tuple[int, Event]]:
        """Yields each event as its line has it. With `kinds`, lines that are plainly of another type are not parsed."""
        starts = tuple(b'%s%s"' % (_TYPE_KEY, kind.event_type.encode()) for kind in kinds)
        while line := self._next(growing):
            offset = self._offset - len(line)
            if starts and line.startswith(_TYPE_KEY) and not line.startswith(starts):
                continue
            if event := self._decode(line):
                yield offset, event

    def _add(self, offset: int, delta: Inference) -> None:
        try:
            self._expander.add(offset, delta)
        except FieldError as error:
            raise self._error(str(error)) from None

    def _next(self, growing: bool) -> bytes:
        most = MAX_LINE_BYTES + 1
        line = self._file.readline(most if self._size is None else min(most, self._size - self._offset))
        if growing and len(line) < most and not line.endswith(b"\n"):
            self._file.seek(self._offset)
            return b""
        self._offset += len(line)
        self._number += bool(line)
        if len(line) == most:
            raise self._error(f"the line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
        if self._size is None and not line.endswith(b"\n"):
            self._size = self._offset  # what is written next would be the rest of this line
        return line

    def _decode(self, line: bytes) -> Event | None:
        try:
            return decode(line)
        except FieldError as error:
            raise self._error(str(error)) from None
        except ValueError:
            if b"}\r{" in line:
                raise self._error("its lines end in CR alone", "save it with LF or CRLF line ends") from None
            if not line.endswith(b"\n"):
                return None
            raise self._error("not valid JSON") from None

    def _error(self, problem: str, hint: str | None = None) -> MurError:
        hint = hint or "a trace has one event on each line; mend or remove this one"
        return MurError("E-TRC-001", f"{self._path}:{self._number}: {problem}", hint)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        # Without O_NONBLOCK, opening a FIFO waits for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise MurError("E-IO-003", f"cannot read {path}: not a regular file", "name a trace.jsonl on disk")
            encoding = json.detect_encoding(os.pread(file.fileno(), 4, 0))
            with nullcontext(file) if encoding.startswith("utf-8") else _utf8_copy(file, encoding) as readable:
                yield readable
    except OSError as error:
        raise io_error(error, f"read {path}", "`mur trace list` shows the recorded sessions") from None


@contextmanager
def _utf8_copy(file: BinaryIO, encoding: str) -> Iterator[BinaryIO]:
    """Yields a temporary UTF-8 copy of a UTF-16 or UTF-32 trace, such as PowerShell saves.

    The copy stops after a line that is over the limit.
    """
    import tempfile  # slow to load, and rarely needed

    with tempfile.TemporaryFile() as copy, io.TextIOWrapper(file, encoding, errors="replace") as text:
        while line := text.readline(MAX_LINE_BYTES + 1):
            if copy.write(line.encode()) > MAX_LINE_BYTES:
                break
        copy.seek(0)
        yield copy


def _is_locked(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # any other means a file system without locks
    fcntl.flock(file, fcntl.LOCK_UN)
    return False
