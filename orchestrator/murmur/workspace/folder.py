"""The session's own folder. The capsule can write in it, so the host never follows a path through it."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from murmur.errors import io_error
from murmur.workspace.layout import HOME_FOLDER, LOGS_FOLDER, OUT_FOLDER, Layout

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class SessionFolder:
    def __init__(self, layout: Layout) -> None:
        self.path = layout.folder
        self.on_write: Callable[[str, bytes], None] | None = None
        try:
            self.path.mkdir(parents=True)
            for name in (HOME_FOLDER, LOGS_FOLDER, OUT_FOLDER):
                (self.path / name).mkdir()
            if layout.has_user_folder:
                self._keep_from_git(self.path, "*\n")
            elif any((parent / ".git").exists() for parent in self.path.parents):
                self._keep_from_git(self.path.parent, "/.gitignore\n/ses_*/\n")
            self._fd = os.open(self.path, _FOLDER)
        except OSError as error:
            shutil.rmtree(self.path, ignore_errors=True)  # its name is new, and no sandbox has seen it
            raise io_error(error, f"create {self.path}") from None

    def write(self, name: str, content: str | bytes) -> None:
        """Writes `name` or `folder/name`. A link or anything else that is in the way is replaced."""
        *above, leaf = name.split("/")
        data = content if isinstance(content, bytes) else content.encode(errors="replace")
        try:
            with contextlib.ExitStack() as opened:
                parent = self._fd
                _make_usable(parent)
                for part in above:
                    parent = _enter(parent, part)
                    opened.callback(os.close, parent)
                _replace(parent, leaf, data)
        except OSError as error:
            raise io_error(error, f"write {self.path / name}") from None
        if self.on_write:
            self.on_write(name, data)

    def log(self, name: str, line: str) -> None:
        """Appends to a file in logs/, which is read-only to the capsule. A full disk loses only the line."""
        with contextlib.suppress(OSError), open(self.path / LOGS_FOLDER / name, "a", errors="replace") as log:
            log.write(line + "\n")

    def close(self) -> None:
        os.close(self._fd)

    def _keep_from_git(self, folder: Path, patterns: str) -> None:
        """Or `git add -A` would take the traces. A file that is there may be the user's, so ours is never half made."""
        if not os.path.lexists(file := folder / ".gitignore"):
            draft = self.path / ".git"  # the one name that git would not list after a crash
            draft.write_text(patterns)
            draft.rename(file)


def _make_usable(folder: int) -> None:
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.fchmod(folder, mode | stat.S_IRWXU)


def _enter(parent: int, name: str) -> int:
    try:
        folder = os.open(name, _FOLDER, dir_fd=parent)
    except OSError:
        _clear(parent, name)
        os.mkdir(name, dir_fd=parent)
        folder = os.open(name, _FOLDER, dir_fd=parent)
    _make_usable(folder)
    return folder


def _clear(parent: int, name: str) -> None:
    """A link goes. Anything else may be the capsule's work, and is moved aside."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
        else:
            os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=parent, dst_dir_fd=parent)


def _replace(parent: int, name: str, data: bytes) -> None:
    draft = f".{name}.{os.urandom(8).hex()}"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
    try:
        with open(fd, "wb") as file:
            file.write(data)
        try:
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except IsADirectoryError:
            _clear(parent, name)
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=parent)
