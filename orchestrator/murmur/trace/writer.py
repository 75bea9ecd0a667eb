"""Appends events to `trace.jsonl`, and stores the bodies behind their hashes. It seals both at the end."""

import fcntl
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from murmur.disk import write_all
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.ids import new_id
from murmur.trace.encoding import MAX_BODY_BYTES, Encoder
from murmur.trace.events import Event, MessageLists, SessionEnd
from murmur.trace.seal import SEAL_FILE, SEAL_FOLDER, RecordDigest, sign

TRACE_FILE = "trace.jsonl"
BLOBS_FOLDER = "blobs"
WITHHELD_FILE = ".withheld"  # among the blobs, where no sandbox can make or remove it

E = TypeVar("E", bound=Event)
Observer = Callable[[Event], None]


class TraceWriter:
    """Writes one session's trace and bodies, and passes each event to the observers.

    Holds a lock on the trace until it is closed or its process dies: that marks a session as running.

    It opens its files before a sandbox exists, and never again by path, so nothing can redirect it. If it cannot seal
    them, that is only a warning to `notify`.
    """

    def __init__(
        self,
        folder: Path,
        session_id: str,
        observers: Sequence[Observer] = (),
        message_lists: MessageLists = "full",
        notify: Notify = lambda _: None,
    ) -> None:
        self._path = folder / TRACE_FILE
        self._session_id = session_id
        self._observers = observers
        self._notify = notify
        self._withheld: list[Event] | None = None
        self.copy: TraceWriter | None = None  # the writer of a second copy, which is withheld along with this one
        try:
            (folder / BLOBS_FOLDER).mkdir(mode=0o700, parents=True)
            self._blobs = os.open(folder / BLOBS_FOLDER, os.O_RDONLY | os.O_DIRECTORY)
            (folder / SEAL_FOLDER).mkdir(exist_ok=True)
            self._seal_folder = os.open(folder / SEAL_FOLDER, os.O_RDONLY | os.O_DIRECTORY)
            self._trace = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o644)
            fcntl.flock(self._trace, fcntl.LOCK_EX)
        except OSError as error:
            raise io_error(error, f"create {self._path}") from None
        self._digest = RecordDigest()
        self._has_ended = False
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
            os.ftruncate(self._trace, self._digest.size)  # half a line would spoil the next one too
            raise io_error(error, f"write {self._path}") from None
        self._digest.add(line)
        self._has_ended = self._has_ended or isinstance(event, SessionEnd)
        self._seal_if_ended()

    def withhold(self) -> None:
        """Hides the session, as for a warm sandbox.

        Until `publish`, events reach the file but no observer, and the session is in no listing.
        """
        self._withheld = []
        if self.copy:
            self.copy.withhold()
        try:
            os.close(os.open(WITHHELD_FILE, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self._blobs))
        except OSError as error:
            raise io_error(error, f"write to {self._path.with_name(BLOBS_FOLDER)}") from None

    def publish(self) -> None:
        """Ends `withhold`: the session is listed, and the observers get the events so far."""
        if self._withheld is None:
            return
        if self.copy:
            self.copy.publish()
        try:
            os.unlink(WITHHELD_FILE, dir_fd=self._blobs)
        except OSError as error:
            raise io_error(error, f"write to {self._path.with_name(BLOBS_FOLDER)}") from None
        withheld, self._withheld = self._withheld, None
        for event in withheld:
            self._notify_observers(event)

    def store(self, sha: str, body: bytes) -> None:
        """Stores a body under its hash, whole or not at all."""
        if len(body) > MAX_BODY_BYTES or sha in self._digest.blobs:
            return
        try:
            _write_whole(self._blobs, sha, body, 0o600)
        except OSError as error:
            raise io_error(error, f"write to {self._path.with_name(BLOBS_FOLDER)}") from None
        self._digest.blobs.add(sha)
        self._seal_if_ended()

    def close(self) -> None:
        os.close(self._blobs)
        os.close(self._seal_folder)
        os.close(self._trace)

    def _seal_if_ended(self) -> None:
        """Seals the record once it has its `session_end`, and again should anything follow that."""
        if not self._has_ended or self._withheld is not None:
            return
        try:
            try:
                _write_whole(self._seal_folder, SEAL_FILE, sign(self._digest.statement(self._session_id)), 0o644)
            except OSError as error:
                raise io_error(error, f"write to {self._path.with_name(SEAL_FOLDER)}") from None
        except MurError as error:
            self._notify(Notice("warning", f"the session is not sealed: {error.message}", error.hint))

    def _notify_observers(self, event: Event) -> None:
        if self._withheld is not None:
            self._withheld.append(event)
            return
        for observe in self._observers:
            observe(event)


def _write_whole(folder: int, name: str, data: bytes, mode: int) -> None:
    """Writes a file whole or not at all. Raises OSError."""
    try:
        partial = os.open(".partial", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode, dir_fd=folder)
        try:
            write_all(partial, data)
        finally:
            os.close(partial)
        os.rename(".partial", name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):  # on a full disk, the trace's last events need the room
            os.unlink(".partial", dir_fd=folder)
        raise
