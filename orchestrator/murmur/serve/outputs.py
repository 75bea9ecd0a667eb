"""Reads the files that a served task leaves in `out/`."""

import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from murmur.a2a.files import MAX_FILE_BYTES, MAX_FILES
from murmur.file_names import as_text, name_list
from murmur.session.task_environment import RESULT_FILE
from murmur.tasks.task import File
from murmur.workspace.layout import OUT_FOLDER

MAX_ENTRIES = 10_000
MAX_DEPTH = 16
MAX_READ_BYTES = 256 << 20  # to learn what has changed; sparse files cost the sandbox nothing

_RESULT = RESULT_FILE.removeprefix(f"{OUT_FOLDER}/")
_EARLIER_ANSWER = re.compile(r"result_tsk_\w+\.txt")  # the host's own
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

# Why a file is left out
_OVER_LIMIT = f"a task returns at most {MAX_FILES} files and {MAX_FILE_BYTES >> 20} MiB"
_NOT_REGULAR = "only regular files are returned"
_UNREADABLE = "it cannot be read"
_TOO_DEEP = f"out/ is searched only {MAX_DEPTH} folders deep"
_SAME_NAME = "another file has its name"
_SEARCH_ENDED = f"the search of out/ ends after {MAX_ENTRIES:,} entries or {MAX_READ_BYTES >> 20} MiB"


@dataclass(frozen=True)
class CollectedOutputs:
    """The files that a task returns, and notes that name those which are left out."""

    files: tuple[File, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Entry:
    """Something in `out/`: a file with its data, a folder, or what is left out with the reason."""

    path: str  # a folder's ends in a slash
    data: bytes = b""
    problem: str = ""


class OutputCollector:
    """Reads the files that each task of a session leaves in `out/`.

    The sandbox may be changing the folder meanwhile, so each entry is opened through its parent's descriptor, and no
    link is followed.
    """

    def __init__(self, session_folder: Path) -> None:
        self._folder = session_folder / OUT_FOLDER
        # By content, since an engine with no shared disk writes every file anew.
        self._seen: dict[str, tuple[bytes, str]] = {}
        self._answer: _Entry | None = None

    def ignore_answer(self, data: bytes, *, in_sandbox: bool) -> None:
        """Notes what the host has written to `result.txt`, so that it is not taken for the next task's file."""
        self._answer = _Entry(_RESULT, data[: MAX_FILE_BYTES + 1])
        if in_sandbox:  # the task's own is gone, so it is new if it is written again
            self._seen.pop(_RESULT, None)

    def collect(self) -> CollectedOutputs:
        """Returns the regular files that are new or changed since the last call, and names whatever else is."""
        files: dict[str, File] = {}
        left_out: dict[str, list[str]] = defaultdict(list)  # by the reason
        seen, room, read = {}, MAX_FILE_BYTES, 0
        with closing(_walk(str(self._folder), None, "")) as entries:
            for count, entry in enumerate(entries):
                if count == MAX_ENTRIES or (read := read + len(entry.data)) > MAX_READ_BYTES:
                    left_out[_SEARCH_ENDED].append(f"{entry.path} and all that follows it")
                    break
                is_folder = entry.path.endswith("/") and not entry.problem
                if is_folder or entry == self._answer or _EARLIER_ANSWER.fullmatch(entry.path):
                    continue
                seen[entry.path] = hashlib.sha256(entry.data).digest(), entry.problem
                if seen[entry.path] == self._seen.get(entry.path):
                    continue
                name = as_text(entry.path)
                if entry.problem or name in files:
                    left_out[entry.problem or _SAME_NAME].append(name)
                elif len(entry.data) > room or len(files) == MAX_FILES:
                    left_out[_OVER_LIMIT].append(name)
                else:
                    files[name] = File(name, entry.data)
                    room -= len(entry.data)
        self._seen = seen
        notes = (f"left out, since {reason}: {name_list(names)}" for reason, names in left_out.items())
        return CollectedOutputs(tuple(files.values()), tuple(notes))


def _walk(name: str, parent: int | None, prefix: str) -> Generator[_Entry]:
    """Yields what a folder holds, at any depth. `prefix` is the folder's own path, which ends in a slash."""
    if prefix.count("/") > MAX_DEPTH:
        yield _Entry(prefix, problem=_TOO_DEEP)
        return
    try:
        folder = os.open(name, _NO_LINK | os.O_DIRECTORY, dir_fd=parent)
    except FileNotFoundError:
        return
    except OSError:
        yield _Entry(prefix or f"{OUT_FOLDER}/", problem=_UNREADABLE)
        return
    try:
        with os.scandir(folder) as listing:
            found = sorted(islice(listing, MAX_ENTRIES + 1), key=lambda each: each.name)
        for each in found:
            if each.is_dir(follow_symlinks=False):
                yield _Entry(f"{prefix}{each.name}/")  # so that empty folders count against MAX_ENTRIES
                yield from _walk(each.name, folder, f"{prefix}{each.name}/")
            else:
                yield _read(each.name, folder, prefix + each.name)
    except OSError:
        yield _Entry(prefix or f"{OUT_FOLDER}/", problem=_UNREADABLE)
    finally:
        os.close(folder)


def _read(name: str, parent: int, path: str) -> _Entry:
    """Reads a regular file, up to one byte over the limit."""
    try:
        if stat.S_ISREG(os.lstat(name, dir_fd=parent).st_mode):
            with open(name, "rb", opener=lambda *_: os.open(name, _NO_LINK, dir_fd=parent)) as file:
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # it may have been replaced meanwhile
                    return _Entry(path, file.read(MAX_FILE_BYTES + 1))
    except OSError:
        return _Entry(path, problem=_UNREADABLE)
    return _Entry(path, problem=_NOT_REGULAR)
