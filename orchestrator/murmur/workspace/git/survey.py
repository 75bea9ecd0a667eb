"""The repositories in and around a workdir, and all in it that the user's git would run or obey."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from murmur.errors import MurError, Notice
from murmur.manifest.capsule import Capsule
from murmur.workspace.git import disk
from murmur.workspace.git.config import Setting, as_path, settings_in
from murmur.workspace.git.nested_repos import find_mark
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import Repository
from murmur.workspace.gitfiles import DOT_GIT, common_folder, git_folder, global_config_files, read_plain, real
from murmur.workspace.layout import Layout
from murmur.workspace.protected_paths import Guard, Protected
from murmur.workspace.protection import MAX_LINKS

_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")
_SWITCH = re.compile(r"true|false|yes|no|on|off|\d*", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    entries: list[Path]  # see `find_entries`
    protected: list[Protected]
    repository: Repository | None  # the one that the agent can commit to
    dependents: list[Repository]  # its submodules and worktrees in the workdir, whose git folders lie in its own
    obstacle: Notice | None  # why there is a repository, but not for the agent


def survey_workdir(layout: Layout) -> Survey:
    """It changes nothing. Git is not run in a nested repository, which an earlier session may have made."""
    workdir, git = layout.workdir, Git.find(layout.workdir)
    _refuse_git_folder(workdir)
    entries = disk.find_entries(workdir)
    around = [folder / DOT_GIT for folder in workdir.parents if disk.is_entry(folder / DOT_GIT)]
    repository, obstacle = None, None
    try:
        repository = _own_repository(layout, git, [*entries, *around])
    except GitError as error:
        obstacle = Notice("note", f"the agent cannot commit: {error.message}")

    dependents, others = [], []
    if git and repository:
        inner = (each for each in entries if each.parent != repository.root and each.parent.is_relative_to(layout.cwd))
        owned = [each for each in inner if real(git_folder(each)).is_relative_to(repository.common)]
        dependents = _open_all(git, owned)
    if git:
        above = [workdir / DOT_GIT] if layout.cwd != workdir and not _is_a_sessions(workdir) else []
        others = _open_all(git, [*above, *around])

    trusted = _Trusted(workdir, git)
    trusted.add_repositories([*entries, *around])
    for each in (*([repository] if repository else []), *dependents, *others):
        trusted.add_borrowings(each)
    return Survey(entries, trusted.protected(), repository, dependents, obstacle)


def can_commit(capsule: Capsule, layout: Layout) -> bool:
    """As far as the manifest goes."""
    frozen = (layout.workdir / name for name in capsule.manifest.capabilities.filesystem.read_only)
    return not any(map((layout.cwd / DOT_GIT).is_relative_to, frozen))


def _refuse_git_folder(workdir: Path) -> None:
    for folder in (workdir, *workdir.parents):
        if disk.is_entry(folder / DOT_GIT):
            return
        if disk.is_git_folder(folder):
            message = f"{folder} is a bare repository or a git folder, whose hooks and config the capsule could change"
            raise MurError("E-CAP-002", message, "use a working tree as the workdir")


def _own_repository(layout: Layout, git: Git | None, entries: list[Path]) -> Repository | None:
    roots = [each.parent for each in entries if each.name == DOT_GIT and layout.cwd.is_relative_to(each.parent)]
    if not roots:
        return None
    if layout.cwd not in roots:
        raise GitError(f"{layout.cwd} is only a part of the repository {max(roots)}, whose history would show the rest")
    if _is_a_sessions(layout.workdir):
        raise GitError(f"{layout.workdir} is the folder of an earlier session, which wrote all of it")
    if mark := find_mark(layout.cwd / DOT_GIT):
        raise GitError(f"a session made {layout.cwd / DOT_GIT}: read its config and hooks, then delete {mark}")
    if not git:
        raise GitError("git is not installed on this machine")
    if real(layout.cwd / DOT_GIT) != layout.cwd / DOT_GIT:
        return None  # a link, for which the launch is refused
    return Repository.open(git, layout.cwd)


def _is_a_sessions(workdir: Path) -> bool:
    return workdir.name.startswith("ses_")


def _open_all(git: Git, entries: list[Path]) -> list[Repository]:
    repositories = []
    for entry in (each for each in entries if disk.is_entry(each) and not find_mark(each)):
        with contextlib.suppress(GitError):  # it stays read-only
            repositories.append(Repository.open(git, entry.parent))
    return repositories


class _Trusted:
    """Gathers paths. One outside the workdir counts too, since a link or a writable mount may lead to it."""

    def __init__(self, workdir: Path, git: Git | None) -> None:
        self._workdir = workdir
        self._git = git
        self._frozen: list[Path] = []
        self._places: set[Path] = set()  # where those really are
        self._named: list[Path] = []  # read-only, but an empty folder in the place of one would stop git

    def protected(self) -> list[Protected]:
        return [
            *(Protected(path, Guard.READ_ONLY, reserved=True) for path in self._frozen),
            *(Protected(path, Guard.READ_ONLY) for path in self._named if not self._is_frozen(path)),
        ]

    def add_repositories(self, entries: list[Path]) -> None:
        for entry in entries:
            if entry.is_relative_to(self._workdir):
                self._freeze(entry)
        folders = {entry: git_folder(entry) for entry in entries}
        for folder in folders.values():
            for each in (folder, common_folder(folder)):
                if not self._workdir.is_relative_to(real(each)):  # a worktree may lie in its bare repository
                    self._freeze(each)
        users = [setting for file in global_config_files() for setting in self._read_config(file, set())]
        self._add_programs(self._workdir, [(key, value) for key, value in users if value.startswith(("/", "~"))])
        for entry, folder in folders.items():
            common = common_folder(folder)
            files = (common / "config", folder / "config.worktree")
            own = [setting for file in files for setting in self._read_config(file, set())]
            self._add_hooks(common / "hooks")
            self._add_programs(entry.parent if entry.name == DOT_GIT else entry, [*users, *own])

    def add_borrowings(self, repository: Repository) -> None:
        for store in repository.object_stores():
            self._freeze(store)
        for path in repository.submodules():
            # `git status` would enter a repository that was planted there, and obey its config.
            if path.is_relative_to(self._workdir) and path != self._workdir and not disk.is_entry(path / DOT_GIT):
                self._freeze(path)

    def _add_programs(self, root: Path, settings: list[Setting]) -> None:
        for key, value in settings:
            if key == "core.hookspath" and value:
                hooks = as_path(value, root)
                if real(hooks) == self._workdir:
                    message = f"core.hooksPath is the workdir {self._workdir}, where the capsule could add a hook"
                    raise MurError("E-CAP-002", message, "keep the hooks in a folder of their own")
                self._add_hooks(hooks)
                if hooks.name == "_":  # husky's, which run the scripts in the folder above
                    self._add_hooks(hooks.parent)
            elif key == "core.fsmonitor" and not _SWITCH.fullmatch(value):
                self._named.append(self._past_links(as_path(value, root)))

    def _add_hooks(self, folder: Path) -> None:
        folder = self._freeze(folder)
        with contextlib.suppress(OSError):
            for hook in filter(Path.is_symlink, list(folder.iterdir())):
                self._freeze(hook)

    def _read_config(self, file: Path, seen: set[Path]) -> Iterator[Setting]:
        """With every include, whatever its condition: that may hold tomorrow."""
        if real(file) in seen:
            return
        seen.add(real(file))
        self._named.append(self._past_links(file))
        text = read_plain(real(file))
        try:
            settings = settings_in(text, self._git) if text and self._git else []
        except GitError:
            return  # git stops at it too
        for key, value in settings:
            if not _INCLUDE.fullmatch(key):
                yield key, value
                continue
            included = as_path(value, file.parent)
            if self._is_open(real(included)) and not os.path.exists(included):
                message = f"{file} includes {real(included)}, which is absent, so the capsule could write it"
                raise MurError("E-CAP-002", message, "create it, even empty, or remove the include")
            yield from self._read_config(included, seen)

    def _freeze(self, path: Path) -> Path:
        path = self._past_links(path)
        if not self._is_frozen(path):
            self._frozen.append(path)
            self._places.add(real(path))
        return path

    def _past_links(self, path: Path) -> Path:
        """Follows those that lie in a protected folder. Any other in the workdir is left, to be refused."""
        for _ in range(MAX_LINKS):
            steps = (*reversed(path.parents), path)
            link = next((step for step in steps if os.path.islink(step) and self._is_frozen(real(step.parent))), None)
            if not link:
                break
            path = link.parent / os.readlink(link) / path.relative_to(link)
        return path

    def _is_frozen(self, path: Path) -> bool:
        return ".." not in path.parts and any(each in self._places for each in (path, *path.parents))

    def _is_open(self, path: Path) -> bool:
        return path.is_relative_to(self._workdir) and not self._is_frozen(path)
