"""Keeps the symbolic links that lead to hidden files. No mount can cover a link, so a command is able to replace one.

A session checks its links as it runs, and puts them back when it ends. A note in `~/.murmur` outlasts a session that is
killed, so that no later launch trusts what was put in a link's place.
"""

import fcntl
import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from murmur.disk import is_open_at
from murmur.errors import MurError
from murmur.links import link_target, steps
from murmur.locations import murmur_home


def refuse_replaced(path: Path) -> None:
    """Raises MurError if a link on the way to `path` was replaced while a session was keeping it."""
    with suppress(OSError):
        for step in steps(path.absolute()):
            note = _note(step)
            if os.path.isfile(note) and os.path.lexists(step):
                target = os.fsdecode(note.read_bytes())
                if target and link_target(step) != target:
                    message = f"{step} was a link to {target}, and may have been replaced by a capsule"
                    raise MurError("E-CAP-002", message, f"put the link back; or if the change is yours, delete {note}")


class KeptLinks:
    """The links that one session keeps. Sessions share each link's note under a lock, and the last removes it."""

    def __init__(self) -> None:
        self._kept: dict[Path, tuple[str, int]] = {}  # each link's target, and its open note

    def keep(self, link: Path) -> None:
        """Starts to keep a link, whose folder must be one that the sandbox cannot rename."""
        target, note = os.readlink(link), _note(link)
        note.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        while link not in self._kept:
            fd = os.open(note, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(fd, fcntl.LOCK_SH)
            if is_open_at(fd, note):
                self._kept[link] = target, fd
                os.ftruncate(fd, os.pwrite(fd, os.fsencode(target), 0))
            else:  # its last holder has just removed it
                os.close(fd)

    def check(self) -> None:
        """Raises MurError if a link has been replaced. One that is only gone, as after `git clean`, does no harm."""
        for link, (target, _) in self._kept.items():
            if link_target(link) != target and os.path.lexists(link):
                hint = f"the link is put back, and what took its place is moved to {_folder()}"
                raise MurError("E-CAP-003", f"the link {link}, which leads to a hidden path, was replaced", hint)

    def release(self) -> None:
        """Puts each link back. Call it only once the sandbox is gone."""
        while self._kept:
            link, (target, fd) = self._kept.popitem()
            with suppress(OSError):  # the note then stays
                if link_target(link) != target:
                    if os.path.lexists(link):  # it may be the user's own, and may hold secrets
                        shutil.move(link, _folder() / f"{link.name}.{os.urandom(4).hex()}")
                    link.symlink_to(target)
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if is_open_at(fd, _note(link)):
                    _note(link).unlink()
            os.close(fd)


def _folder() -> Path:
    return murmur_home() / "links"


def _note(link: Path) -> Path:
    return _folder() / hashlib.sha256(bytes(link)).hexdigest()[:32]
