"""Where git keeps things, found without git. A capsule may have written any of it, so it is only read, as data."""

import os
import stat
from pathlib import Path

from murmur.text import MAX_FILE_BYTES

DOT_GIT = ".git"


def plain_bytes(path: Path | str, folder: int | None = None, limit: int = MAX_FILE_BYTES) -> bytes:
    """Nothing, unless it is a regular file: a link is not followed, and a pipe is not opened."""
    try:
        if not stat.S_ISREG((status := os.lstat(path, dir_fd=folder)).st_mode):
            return b""
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except (OSError, ValueError):
        return b""
    with open(fd, "rb") as file:
        return file.read(min(limit, status.st_size))


def read_plain(path: Path | str, folder: int | None = None) -> str:
    return os.fsdecode(plain_bytes(path, folder))


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not mind a loop of links."""
    return Path(os.path.realpath(path))


def named_in(file: Path, prefix: str = "") -> Path | None:
    """The folder that a `.git`, `commondir` or `gitdir` file points to."""
    text = read_plain(file).partition("\0")[0].rstrip("\r\n")
    return file.parent / text.removeprefix(prefix) if text and text.startswith(prefix) else None


def git_folder(entry: Path) -> Path:
    return named_in(entry, "gitdir: ") or entry


def common_folder(folder: Path) -> Path:
    """Where a linked worktree's objects, config and hooks are."""
    return named_in(folder / "commondir") or folder


def user_file(name: str) -> Path:
    """One of git's files in the user's config folder."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", name).absolute()


def global_config_files() -> list[Path]:
    """Each that git may read outside a repository. The last has the first word."""
    chosen = (os.environ.get(name) for name in ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"))
    usual = (Path("/etc/gitconfig"), user_file("config"), Path.home() / ".gitconfig")
    return [*usual, *(Path(name).absolute() for name in chosen if name)]
