"""Access to git's files without running git. A capsule may have written what is read here, so it is only data."""

import os
from pathlib import Path

from murmur.disk import open_regular
from murmur.text import MAX_FILE_BYTES

DOT_GIT = ".git"


def read_regular_bytes(path: Path | str, folder: int | None = None, limit: int = MAX_FILE_BYTES) -> bytes:
    """Reads up to `limit` bytes of a regular file.

    Anything else reads as empty: a link is not followed, and a pipe is not opened.
    """
    try:
        file = open_regular(path, folder)
    except (OSError, ValueError):
        return b""
    with file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size))


def read_regular_text(path: Path | str, folder: int | None = None) -> str:
    return os.fsdecode(read_regular_bytes(path, folder))


def write_git_file(path: Path, text: str) -> None:
    """Writes a file in a folder of our own, creating its parents. The text is encoded as file names are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(text))


def read_pointer(file: Path, prefix: str = "") -> Path | None:
    """The folder that a `.git`, `commondir` or `gitdir` file points to."""
    text = read_regular_text(file).partition("\0")[0].rstrip("\r\n")
    return file.parent / text.removeprefix(prefix) if text and text.startswith(prefix) else None


def git_folder(dot_git: Path) -> Path:
    """The git folder of a `.git`: the one that it points to if it is a file, or else the `.git` itself."""
    return read_pointer(dot_git, "gitdir: ") or dot_git


def common_folder(folder: Path) -> Path:
    """The git folder that has a worktree's objects, config and hooks.

    Only a linked worktree's differs from `folder`.
    """
    return read_pointer(folder / "commondir") or folder


def user_config_path(name: str) -> Path:
    """The path of one of git's files in the user's config folder, such as `~/.config/git/ignore`."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", name).absolute()


def global_config_files() -> list[Path]:
    """The paths of git's system and global config files, lowest priority first."""
    chosen = (os.environ.get(name) for name in ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"))
    usual = (Path("/etc/gitconfig"), user_config_path("config"), Path.home() / ".gitconfig")
    return [*usual, *(Path(name).absolute() for name in chosen if name)]
