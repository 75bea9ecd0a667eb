"""Finds the repositories in a workdir without git, and so without trusting them."""

import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.workspace.gitfiles import DOT_GIT


def write_plain(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(text))


def is_entry(path: Path) -> bool:
    """Whether this `.git` is there, and is more than an empty folder that holds the name."""
    try:
        return not stat.S_ISDIR(path.lstat().st_mode) or bool(os.listdir(path))
    except OSError:
        return os.path.lexists(path)


def is_git_folder(path: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(path / name)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def find_entries(workdir: Path) -> list[Path]:
    """Each `.git` in the workdir, and each git folder of another name, such as a bare repository."""
    return sorted(_walk(workdir, {str(workdir / name) for name in (PROJECT_FOLDER, SESSIONS_FOLDER)}))


def _walk(top: Path, skipped: Collection[str]) -> Iterator[Path]:
    pending = [str(top)]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                children = {child.name: child.is_dir(follow_symlinks=False) for child in listing}
        except OSError:  # git can enter a folder that cannot be listed
            children = {DOT_GIT: False, "HEAD": False}
        names = set(map(str.lower, children))  # as some file systems compare them
        if DOT_GIT in names and is_entry(Path(folder, DOT_GIT)):
            yield Path(folder, DOT_GIT)
        if "head" in names and is_git_folder(Path(folder)):
            yield Path(folder)
        below = (os.path.join(folder, name) for name, is_folder in children.items() if is_folder and name != DOT_GIT)
        pending += (path for path in below if path not in skipped)
