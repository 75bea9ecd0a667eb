"""A served task's files: those that come with its message, and those that it leaves in `out/`."""

import hashlib
import os
import re
import stat
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from murmur.a2a.files import MAX_FILE_BYTES, MAX_FILES
from murmur.sandbox.recorded import RecordedSandbox
from murmur.session.task_environment import CapsuleEnvironment
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import IN_FOLDER, File, Task
from murmur.text import shorten
from murmur.threads import in_thread
from murmur.trace.recorder import Scope
from murmur.workspace.layout import OUT_FOLDER

MAX_ENTRIES = 10_000
MAX_DEPTH = 16
MAX_READ_BYTES = 256 << 20  # to learn what has changed; sparse files cost the sandbox nothing

_ANSWER = re.compile(r"result(_tsk_\w+)?\.txt")  # the host's own copies of what the artifact `result` holds
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class ServedEnvironment(CapsuleEnvironment):
    """The task environment of a served session: writes a task's attachments, and collects its output files."""

    def __init__(self, sandbox: RecordedSandbox) -> None:
        super().__init__(sandbox)
        self._outputs = OutputCollector(sandbox.layout.folder)
        self._running: Task | None = None

    def begin(self, task: Task, scope: Scope) -> None:
        super().begin(task, scope)
        self._running = task

    def attach(self, files: tuple[File, ...]) -> None:
        layout = self._sandbox.layout
        folder = (layout.cwd / IN_FOLDER).relative_to(layout.folder)
        for file in files:
            self._sandbox.folder.write(f"{folder}/{file.name}", file.data)

    async def end(self, task: Task, outcome: Outcome) -> tuple[tuple[File, ...], list[str]]:
        await super().end(task, outcome)
        if task is not self._running:  # it was canceled while it waited
            return (), []
        await self._sandbox.collect()
        collected = await in_thread(self._outputs.collect)
        file_sync = self._sandbox.file_sync
        return collected.files, [*(file_sync.take_warnings() if file_sync else ()), collected.note]


@dataclass(frozen=True)
class CollectedOutputs:
    """The files that a task returns, and the names of those that did not fit the limits."""

    files: tuple[File, ...]
    left_out: tuple[str, ...]

    @property
    def note(self) -> str:
        limits = f"a task returns at most {MAX_FILES} files and {MAX_FILE_BYTES >> 20} MiB"
        return f"left out, since {limits}: {shorten(', '.join(self.left_out), 500)}" if self.left_out else ""


class OutputCollector:
    """Reads the files that each task of a session leaves in `out/`.

    The sandbox may be changing the folder meanwhile, so each entry is opened through its parent's descriptor, and no
    link is followed.
    """

    def __init__(self, session_folder: Path) -> None:
        self._folder = session_folder / OUT_FOLDER
        # By content, since an engine with no shared disk writes every file anew.
        self._seen: dict[str, bytes] = {}

    def collect(self) -> CollectedOutputs:
        """Returns the regular files that are new or changed since the last call."""
        files: list[File] = []
        left_out, seen, room = [], {}, MAX_FILE_BYTES
        read = 0
        with closing(_walk(str(self._folder), None, "")) as entries:
            for name, parent in islice(entries, MAX_ENTRIES):
                if _ANSWER.fullmatch(name) or (data := _read(name.rpartition("/")[2], parent)) is None:
                    continue
                if (read := read + len(data)) > MAX_READ_BYTES:
                    left_out.append(name)
                    break
                seen[name] = hashlib.sha256(data).digest()
                if seen[name] == self._seen.get(name):
                    continue
                if len(data) > room or len(files) == MAX_FILES:
                    left_out.append(name)
                else:
                    files.append(File(name, data))
                    room -= len(data)
            if next(entries, None):
                left_out.append("and more")
        self._seen = seen
        return CollectedOutputs(tuple(files), tuple(left_out))


def _walk(name: str, parent: int | None, prefix: str) -> Generator[tuple[str, int]]:
    """Yields each entry's relative path, and its folder's descriptor, which stays open until the next entry."""
    try:
        folder = os.open(name, _NO_LINK | os.O_DIRECTORY, dir_fd=parent)
    except OSError:
        return
    try:
        with os.scandir(folder) as listing:
            names = sorted(entry.name for entry in islice(listing, MAX_ENTRIES + 1))
        for each in filter(str.isprintable, names):
            yield prefix + each, folder
            if prefix.count("/") < MAX_DEPTH:
                yield from _walk(each, folder, f"{prefix}{each}/")
    finally:
        os.close(folder)


def _read(name: str, parent: int) -> bytes | None:
    """Reads a regular file, up to one byte over the limit. Returns None for any other kind of entry."""
    with suppress(OSError), open(name, "rb", opener=lambda *_: os.open(name, _NO_LINK, dir_fd=parent)) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read(MAX_FILE_BYTES + 1)
    return None
