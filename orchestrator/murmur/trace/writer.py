"""Appends events to `trace.jsonl`, and stores the bodies behind their hashes."""

import fcntl
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from murmur.disk import write_all
from murmur.errors import io_error
from murmur.ids import new_id
from murmur.trace.encoding import MAX_BODY_BYTES, Encoder
from murmur.trace.events import Event, MessageLists

TRACE_FILE = "trace.jsonl"
BLOBS_FOLDER = "blobs"
WITHHELD_FILE = ".withheld"  # among the blobs, where no sandbox can make or remove it

E = TypeVar("E", bound=Event)
Observer = Callable[[Event], None]


class TraceWriter:
    """Writes one session's trace and bodies, and passes each event to the observers.

    Holds a lock on the trace until it is closed or its process dies: that marks a session as running.

    It opens its files before a sandbox exists, and never again by path, so nothing can redirect it.
    """

    def __init__(
        self, folder: Path, session_id: str, observers: Sequence[Observer] = (), message_lists: MessageLists = "full"
    ) -> None:
        self._path = folder / TRACE_FILE
        self._session_id = session_id
        self._observers = observers
        self._withheld: list[Event] | None = None
        try:
            (folder / BLOBS_FOLDER).mkdir(mode=0o700, parents=True)
            self._blobs = os.open(folder / BLOBS_FOLDER, os.O_RDONLY | os.O_DIRECTORY)
            self._trace = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o644)
            fcntl.flock(self._trace, fcntl.LOCK_EX)
        except OSError as error:
            raise io_error(error, f"create {self._path}") from None
        self._size = 0
        self._encoder = Encoder(message_lists)

    def append(self, event: E, parent_id: str | None) -> E:
        """Gives an event its ids and time, writes it, and returns it. It is in the file when this returns."""
        event = replace(
            event,
            event_id=new_id("evt"),
            parent_id=parent_id,
            session_id=self._session_id,
            timestamp=time.time_ns() // 1_000_000,
        )
        self.write(event)
        self._notify_observers(event)
        return event

    def write(self, event: Event) -> None:
        """Writes an event that already has its ids and its time. No observer is told."""
        line = self._encoder.encode(event)
        try:
            write_all(self._trace, line)
        except OSError as error:
            self._encoder.forget()
            os.ftruncate(self._trace, self._size)  # half a line would spoil the next one too
            raise io_error(error, f"write {self._path}") from None
        self._size += len(line)

    def withhold(self) -> None:
        """Hides the session, as for a warm sandbox.

        Until `publish`, events reach the file but no observer, and the session is in no listing.
        """
        self._withheld = []
        try:
            os.close(os.open(WITHHELD_FILE, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self._blobs))
        except OSError as error:
            raise io_error(error, f"write to {self._path.with_name(BLOBS_FOLDER)}") from None

    def publish(self) -> None:
        """Ends `withhold`: the session is listed, and the observers get the events so far."""
        if self._withheld is None:
            return
        try:
            os.unlink(WITHHELD_FILE, dir_fd=self._blobs)
        except OSError as error:
            raise io_error(error, f"write to {self._path.with_name(BLOBS_FOLDER)}") from None
        withheld, self._withheld = self._withheld, None
        for event in withheld:
            self._notify_observers(event)

    def store(self, sha: str, body: bytes) -> None:
        """Stores a body under its hash, whole or not at all."""
        if len(body) > MAX_BODY_BYTES or os.access(sha, os.F_OK, dir_fd=self._blobs):
            return
        try:
            partial = os.open(".partial", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self._blobs)
            try:
                write_all(partial, body)
            finally:
                os.close(partial)
            os.rename(".partial", sha, src_dir_fd=self._blobs, dst_dir_fd=self._blobs)
        except OSError as error:
            with suppress(OSError):  # on a full disk, the trace's last events need the room
                os.unlink(".partial", dir_fd=self._blobs)
            raise io_error(error, f"write to {self._path.with_name(BLOBS_FOLDER)}") from None

    def close(self) -> None:
        os.close(self._blobs)
        os.close(self._trace)

    def _notify_observers(self, event: Event) -> None:
        if self._withheld is not None:
            self._withheld.append(event)
            return
        for observe in self._observers:
            observe(event)
