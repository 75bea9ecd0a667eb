"""What the processes that start a stack share: its lock, the sessions that wait for it, and its last failure."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from murmur.disk import is_gone, replace_file
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.locations import murmur_home


def links_to_lost_traces() -> list[Path]:
    """The links to waiting sessions, of any stack, whose trace has since been deleted."""
    stacks = (StackState(folder.name) for folder in sorted(_stacks().glob("*")))
    return [link for stack in stacks for link in stack.waiting() if is_gone(Path(os.path.realpath(link)))]


def _stacks() -> Path:
    return murmur_home() / "observe"


class StackState:
    """A stack's folder under ~/.murmur/observe, through which the processes that start or stop it coordinate."""

    def __init__(self, name: str) -> None:
        self._folder = _stacks() / name
        self._lock = self._folder / "lock"
        self._waiting = self._folder / "waiting"
        self._failure = self._folder / "failure.json"
        self.log = self._folder / "autostart.log"

    def create(self) -> None:
        try:
            self._waiting.mkdir(parents=True, exist_ok=True)
            self._lock.touch()
        except OSError as error:
            raise io_error(error, f"create {self._folder}") from None

    @contextmanager
    def locked(self, notify: Notify) -> Iterator[None]:
        self.create()
        with self._lock.open() as lock:
            if self.is_locked():
                notify(Notice("note", "waiting for another mur, which is starting or stopping the stack"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_locked(self) -> bool:
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def add_waiting(self, trace: Path) -> None:
        (self._waiting / trace.parent.name).symlink_to(trace)

    def waiting(self) -> list[Path]:
        """A link to each trace that waits to be sent, oldest first. Remove a link once its trace is sent."""
        return sorted(self._waiting.glob("*"))

    def set_failure(self, error: MurError | None) -> None:
        if error:
            replace_file(self._failure, json.dumps([error.code, error.message, error.hint]).encode())
        else:
            self._failure.unlink(missing_ok=True)

    def failure(self) -> MurError | None:
        """Why the last start failed, if it did."""
        try:
            code, message, hint = json.loads(self._failure.read_bytes())
        except (OSError, ValueError):
            return None
        return MurError(code, f"the stack did not start: {message}", hint)
