"""Empty folders that reserve an absent path, so that a sandbox cannot create it: a mount needs something to cover.

They are folders because git does not list an empty one, and because removing one can never lose data.
"""

import contextlib
import fcntl
import os
import stat
from pathlib import Path

from murmur.disk import is_open_at

# Marks a folder as ours, also after a crash. The sticky bit means nothing where only the owner can write.
_MODE = 0o1755
_NEVER_FOLDERS = ("murmur.yaml", "murmur.lock")  # an empty folder of such a name is ours, even if it has no mark


class Placeholders:
    """The placeholders that one session holds.

    Sessions share each under a lock, since removing one would lift the mount in every other sandbox. They lock any
    empty folder that they rely on, as it may be a placeholder that is not marked yet, or on a disk that keeps no modes.
    """

    def __init__(self) -> None:
        self._held: dict[Path, int] = {}
        self._made: set[Path] = set()

    def adopt(self, path: Path) -> None:
        """Takes over a placeholder that a crash has left at `path`, if there is one, so that `release` removes it."""
        with contextlib.suppress(OSError):
            if is_placeholder(path.lstat()):
                self.hold(path)

    @property
    def own(self) -> list[Path]:
        """The held folders that `mur` has made. The others are empty folders of the user's."""
        return [path for path, fd in self._held.items() if path in self._made or is_placeholder(os.fstat(fd))]

    def __contains__(self, path: Path) -> bool:
        return path in self._held

    def hold(self, path: Path) -> None:
        """Makes sure that something is at `path` until `release`, by creating or sharing a placeholder if need be."""
        while path not in self._held:
            with contextlib.suppress(FileExistsError):
                path.mkdir(_MODE)
                self._made.add(path)
            if path.name in _NEVER_FOLDERS and is_empty_folder(path):
                self._made.add(path)
            try:
                if path not in self._made and not is_placeholder(path.lstat()) and not is_empty_folder(path):
                    if os.path.lexists(path):
                        return
                    continue
                fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            except FileNotFoundError:  # its last holder has just removed it
                continue
            fcntl.flock(fd, fcntl.LOCK_SH)
            if not is_open_at(fd, path):
                os.close(fd)
                continue
            self._held[path] = fd
            if path in self._made:
                _mark(fd)

    def release(self) -> None:
        """Lets go of every placeholder, and removes those that are empty and that no other session holds."""
        while self._held:
            path, fd = self._held.popitem()
            with contextlib.suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path in self._made or is_placeholder(os.fstat(fd)):
                    if os.listdir(fd):  # something was put in it, so it becomes an ordinary folder
                        os.fchmod(fd, stat.S_IMODE(os.fstat(fd).st_mode) & ~stat.S_ISVTX)
                    elif is_open_at(fd, path):
                        path.rmdir()
            os.close(fd)
        self._made.clear()


def _mark(fd: int) -> None:
    """Sets the sticky bit, which macOS takes from chmod but not from mkdir."""
    if not is_placeholder(status := os.fstat(fd)):
        with contextlib.suppress(OSError):
            os.fchmod(fd, stat.S_IMODE(status.st_mode) | stat.S_ISVTX)


def is_placeholder(status: os.stat_result) -> bool:
    mode = status.st_mode
    return stat.S_ISDIR(mode) and bool(mode & stat.S_ISVTX) and not mode & (stat.S_IWGRP | stat.S_IWOTH)


def is_absent(path: Path) -> bool:
    """Whether the user has nothing at a path. A running or killed session may have a placeholder there."""
    return not os.path.lexists(path) or (path.name in _NEVER_FOLDERS and is_empty_folder(path))


def is_empty_folder(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(path.lstat().st_mode):
            with os.scandir(path) as entries:
                return not any(entries)
    return False
