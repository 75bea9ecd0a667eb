"""Empty folders that reserve an absent path, so that a sandbox cannot create it: a mount needs something to cover.

They are folders because git does not list an empty one, and because removing one can never lose data.
"""

import contextlib
import fcntl
import os
import stat
from pathlib import Path

# Marks a folder as ours, also after a crash. The sticky bit means nothing where only the owner can write.
_MODE = 0o1755


class Placeholders:
    """The placeholders that one session holds.

    Sessions share each under a lock, since removing one would lift the mount in every other sandbox.
    """

    def __init__(self) -> None:
        self._held: dict[Path, int] = {}

    def adopt(self, path: Path) -> None:
        """Takes over a placeholder that a crash has left at `path`, if there is one, so that `release` removes it."""
        with contextlib.suppress(OSError):
            if is_placeholder(path.lstat()):
                self.hold(path)

    def __contains__(self, path: Path) -> bool:
        return path in self._held

    def hold(self, path: Path) -> None:
        """Makes sure that something is at `path` until `release`, by creating or sharing a placeholder if need be."""
        while path not in self._held:
            with contextlib.suppress(FileExistsError):
                path.mkdir(_MODE)
            try:
                if not is_placeholder(path.lstat()):
                    return
                fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            except FileNotFoundError:  # its last holder has just removed it
                continue
            fcntl.flock(fd, fcntl.LOCK_SH)
            if os.fstat(fd).st_nlink:
                self._held[path] = fd
            else:
                os.close(fd)

    def release(self) -> None:
        """Lets go of every placeholder, and removes those that are empty and that no other session holds."""
        while self._held:
            path, fd = self._held.popitem()
            with contextlib.suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.listdir(fd):  # something was put in it, so it becomes an ordinary folder
                    os.fchmod(fd, stat.S_IMODE(os.fstat(fd).st_mode) & ~stat.S_ISVTX)
                elif os.path.samestat(os.fstat(fd), path.lstat()):
                    path.rmdir()
            os.close(fd)


def is_placeholder(status: os.stat_result) -> bool:
    mode = status.st_mode
    return stat.S_ISDIR(mode) and bool(mode & stat.S_ISVTX) and not mode & (stat.S_IWGRP | stat.S_IWOTH)
