"""The copy of a remote sandbox's trace, which lies where a local sandbox's would."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress

from murmur.errors import io_error
from murmur.trace.writer import BLOBS_FOLDER, TRACE_FILE
from murmur.workspace.layout import Layout


class TraceCopy:
    """Writes the pieces of a trace, which may come twice. Its lock marks the session as running, until it is closed."""

    def __init__(self, layout: Layout, on_line: Callable[[bytes], object] | None = None) -> None:
        self.path = (layout.trace_copy or layout.folder) / TRACE_FILE
        self.size = 0
        self._on_line, self._line = on_line, bytearray()
        self._files: list[int] = []
        try:
            for folder in filter(None, (layout.folder, layout.trace_copy)):
                (folder / BLOBS_FOLDER).mkdir(mode=0o700, parents=True, exist_ok=True)
                self._files.append(os.open(folder / TRACE_FILE, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644))
                with suppress(BlockingIOError):  # another client of the same sandbox has it, and writes the same
                    fcntl.flock(self._files[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            raise io_error(error, f"create {self.path}") from None

    def add(self, offset: int, data: bytes) -> None:
        """Raises MurError."""
        if not offset <= self.size < offset + len(data):
            return
        try:
            for file in self._files:
                written = self.size - offset
                while written < len(data):
                    written += os.pwrite(file, data[written:], offset + written)
        except OSError as error:
            raise io_error(error, f"write {self.path}") from None
        new, self.size = data[self.size - offset :], offset + len(data)
        if self._on_line:
            *ends, rest = new.split(b"\n")
            for end in ends:
                self._on_line(bytes(self._line + end))
                self._line.clear()
            self._line += rest

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())
