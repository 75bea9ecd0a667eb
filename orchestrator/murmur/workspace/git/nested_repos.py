"""Finds the repositories in a workdir without running git, and guards the user against those that a session made.

Git obeys a repository's config as soon as it enters one.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from murmur.errors import Notice
from murmur.links import real_path
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER, murmur_home
from murmur.workspace.git.files import DOT_GIT, write_git_file

DISABLED_NAME = ".git-disarmed"
MAX_NAMED = 10

_RISK = "its config and hooks can run any program when you use git there: read them first"


def is_dot_git(path: Path) -> bool:
    """Whether this `.git` exists, and is more than an empty placeholder folder."""
    try:
        return not stat.S_ISDIR(path.lstat().st_mode) or bool(os.listdir(path))
    except OSError:
        return os.path.lexists(path)


def is_git_folder(path: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(path / name)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def find_git_paths(workdir: Path) -> list[Path]:
    """Finds each `.git` in the workdir, and each git folder of another name, such as a bare repository."""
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
        if DOT_GIT in names and is_dot_git(Path(folder, DOT_GIT)):
            yield Path(folder, DOT_GIT)
        if "head" in names and is_git_folder(Path(folder)):
            yield Path(folder)
        below = (os.path.join(folder, name) for name, is_folder in children.items() if is_folder and name != DOT_GIT)
        pending += (path for path in below if path not in skipped)


def mark_new(workdir: Path, before: Collection[Path]) -> Iterator[Notice]:
    """Warns of each repository that is not in `before`, and marks it so that a later launch does not run git in it."""
    new = [git_path for git_path in find_git_paths(workdir) if git_path not in before]
    for git_path in new:
        with contextlib.suppress(OSError):  # the warning is still given
            write_git_file(_mark_file(git_path), f"{git_path}\n")
    if new:
        named = ", ".join(map(str, new[:MAX_NAMED]))
        more = f", and {len(new) - MAX_NAMED} more" if len(new) > MAX_NAMED else ""
        yield Notice("warning", f"the session created a git repository: {named}{more}", _RISK)


def find_mark(git_path: Path) -> Path | None:
    """The file which says that a session made this `.git`. The user deletes it to vouch for the repository."""
    with contextlib.suppress(OSError):
        return mark if (mark := _mark_file(git_path)).exists() else None
    return None


def disable_new_submodules(submodules: Iterable[Path], before: Collection[Path]) -> Iterator[Notice]:
    """Renames each `.git` that the session wrote in one of these submodules. Raises OSError.

    Once the user takes a commit that names a submodule, a mere `git status` enters it and obeys its config.
    """
    for folder in submodules:
        git_path = folder / DOT_GIT
        if real_path(folder) != folder or not is_dot_git(git_path):  # git does not reach one through a link
            continue
        if any(os.path.lexists(each) and os.path.samestat(each.lstat(), git_path.lstat()) for each in before):
            yield Notice("warning", f"the agent's commits make a submodule of the repository {folder}", _RISK)
            continue
        renamed = folder / DISABLED_NAME
        if os.path.lexists(renamed):
            renamed = folder / f"{DISABLED_NAME}-{os.urandom(4).hex()}"
        git_path.rename(renamed)
        message = f"the agent committed {folder} as a submodule and wrote its {DOT_GIT}, which is now {renamed.name}"
        yield Notice("warning", message, _RISK)


def _mark_file(git_path: Path) -> Path:
    """The path of a repository's mark. Its name depends on the inode too, so that a fresh clone there is unmarked."""
    name = hashlib.sha256(b"%d %b" % (git_path.lstat().st_ino, bytes(git_path))).hexdigest()[:16]
    return murmur_home() / "unreviewed" / name
