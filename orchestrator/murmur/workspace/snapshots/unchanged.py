"""Finds the folders in which nothing has changed, on several cores. Python's threads could not share this work.

Worker processes run this file as a program, so it imports nothing of ours.
"""

import hashlib
import marshal
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from io import BufferedReader
from operator import attrgetter

HEAD_START = 500  # the folders that are done in the time that a worker takes to start
MAX_PROCESSES = 4

_STATUS_FIELDS = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Keys = list[tuple[str, str]]  # prefixes, each with its key


def key_of(*values: object) -> str:
    data = marshal.dumps(values, 2)  # type: ignore[arg-type]  # later versions depend on reference counts
    return hashlib.sha256(data).hexdigest()[:32]


def entries_key(names: list[str], statuses: Iterable[os.stat_result]) -> str:
    """A hash of a folder's names and their statuses, which changes when any entry does."""
    return key_of(names, [*map(_STATUS_FIELDS, statuses)])


def unchanged_folders(root: str, keys: dict[str, str], unless: set[str]) -> set[str]:
    """The prefixes whose `entries_key` is still the one given, and that hold none of the names in `unless`.

    If a worker fails, its share counts as changed.
    """
    folders = sorted(keys.items())
    processes = max(min(len(folders) // HEAD_START // 2, os.cpu_count() or 1, MAX_PROCESSES), 1)
    share = (len(folders) - HEAD_START) // processes
    with ExitStack() as running:
        answers = []
        for _ in range(processes - 1):
            folders, theirs = folders[:-share], folders[-share:]
            with suppress(OSError):
                answers.append(_start_worker((root, theirs, unless), running))
        unchanged = _unchanged(root, folders, unless)
        for answer in answers:
            with suppress(EOFError, ValueError):
                unchanged += marshal.loads(answer.read())
    return set(unchanged)


def _start_worker(arguments: tuple[str, Keys, set[str]], running: ExitStack) -> BufferedReader:
    """Starts a worker on its share of the folders, and returns the pipe that its answer will come on."""
    import subprocess  # here, since a worker needs neither module
    import tempfile

    with tempfile.TemporaryFile() as request:  # a pipe would hold us up until the worker had started
        request.write(marshal.dumps(arguments))
        request.seek(0)
        command = [sys.executable, "-I", "-S", __file__]
        worker = subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    answer = running.enter_context(worker).stdout
    assert isinstance(answer, BufferedReader)
    return answer


def _unchanged(root: str, folders: Keys, unless: set[str]) -> list[str]:
    """The prefixes whose key still holds.

    `folders` is sorted, so each is opened once, from its parent and through no link.
    """
    unchanged, opened = [], [("", os.open(root, _FOLDER_FLAGS))]
    for prefix, key in folders:
        while not prefix.startswith(opened[-1][0]):
            os.close(opened.pop()[1])
        above, fd = opened[-1]
        try:
            for name in prefix[len(above) :].split("/")[:-1]:
                above, fd = f"{above}{name}/", os.open(name, _FOLDER_FLAGS, dir_fd=fd)
                opened.append((above, fd))
            names = sorted(os.listdir(fd))
            if unless.isdisjoint(names) and entries_key(names, [os.lstat(name, dir_fd=fd) for name in names]) == key:
                unchanged.append(prefix)
        except OSError:
            continue
    for _, fd in opened:
        os.close(fd)
    return unchanged


if __name__ == "__main__":
    sys.stdout.buffer.write(marshal.dumps(_unchanged(*marshal.loads(sys.stdin.buffer.read()))))
