"""Finds the repositories in and around a workdir, and every path that the user's git would run or obey."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from murmur.errors import MurError, Notice
from murmur.links import MAX_LINKS, real_path
from murmur.manifest.capsule import Capsule
from murmur.workspace.git.config import Setting, as_path, settings_in
from murmur.workspace.git.files import DOT_GIT, common_folder, git_folder, global_config_files, read_regular_text
from murmur.workspace.git.nested_repos import find_git_paths, find_mark, is_dot_git, is_git_folder
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import Repository
from murmur.workspace.layout import Layout
from murmur.workspace.protected_paths import ProtectedPath, ProtectionLevel

_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")
_BOOLEAN = re.compile(r"true|false|yes|no|on|off|\d*", re.IGNORECASE)


@dataclass(frozen=True)
class FoundRepositories:
    """The repositories that were found for a workdir, and the paths to protect because git trusts them."""

    git_paths: list[Path]  # see `find_git_paths`
    protected: list[ProtectedPath]
    repository: Repository | None  # the one that the agent can commit to
    dependents: list[Repository]  # its submodules and worktrees in the workdir, whose git folders lie in its own
    commit_notice: Notice | None  # why the agent cannot commit, though there is a repository


def discover_repositories(layout: Layout) -> FoundRepositories:
    """Finds a workdir's repositories, and changes nothing.

    Git is not run in a nested repository, which an earlier session may have made.
    """
    workdir, git = layout.workdir, Git.find(layout.workdir)
    _refuse_git_folder(workdir)
    git_paths = find_git_paths(workdir)
    around = [folder / DOT_GIT for folder in workdir.parents if is_dot_git(folder / DOT_GIT)]
    repository, commit_notice = None, None
    try:
        repository = _own_repository(layout, git, [*git_paths, *around])
    except GitError as error:
        commit_notice = Notice("note", f"the agent cannot commit: {error.message}")

    dependents, others = [], []
    if git and repository:
        inner = (
            each for each in git_paths if each.parent != repository.root and each.parent.is_relative_to(layout.cwd)
        )
        owned = [each for each in inner if real_path(git_folder(each)).is_relative_to(repository.common)]
        dependents = _open_all(git, owned)
    if git:
        above = [workdir / DOT_GIT] if layout.cwd != workdir and not _is_session_folder(workdir) else []
        others = _open_all(git, [*above, *around])

    trusted = _TrustedPaths(workdir, git)
    trusted.add_repositories([*git_paths, *around])
    for each in (*([repository] if repository else []), *dependents, *others):
        trusted.add_stores_and_submodules(each)
    return FoundRepositories(git_paths, trusted.protected(), repository, dependents, commit_notice)


def can_commit(capsule: Capsule, layout: Layout) -> bool:
    """Whether the manifest leaves `.git` writable. The repository itself may still rule commits out."""
    read_only = (layout.workdir / name for name in capsule.manifest.capabilities.filesystem.read_only)
    return not any(map((layout.cwd / DOT_GIT).is_relative_to, read_only))


def _refuse_git_folder(workdir: Path) -> None:
    for folder in (workdir, *workdir.parents):
        if is_dot_git(folder / DOT_GIT):
            return
        if is_git_folder(folder):
            message = f"{folder} is a bare repository or a git folder, whose hooks and config the capsule could change"
            raise MurError("E-CAP-002", message, "use a working tree as the workdir")


def _own_repository(layout: Layout, git: Git | None, git_paths: list[Path]) -> Repository | None:
    """The repository that the agent can commit to. Raises GitError, with the reason, if there is one that it cannot."""
    roots = [each.parent for each in git_paths if each.name == DOT_GIT and layout.cwd.is_relative_to(each.parent)]
    if not roots:
        return None
    if layout.cwd not in roots:
        raise GitError(f"{layout.cwd} is only a part of the repository {max(roots)}, whose history would show the rest")
    if _is_session_folder(layout.workdir):
        raise GitError(f"{layout.workdir} is the folder of an earlier session, which wrote all of it")
    if mark := find_mark(layout.cwd / DOT_GIT):
        raise GitError(f"a session made {layout.cwd / DOT_GIT}: read its config and hooks, then delete {mark}")
    if not git:
        raise GitError("git is not installed on this machine")
    if real_path(layout.cwd / DOT_GIT) != layout.cwd / DOT_GIT:
        return None  # a link, for which the launch is refused
    return Repository.open(git, layout.cwd)


def _is_session_folder(workdir: Path) -> bool:
    return workdir.name.startswith("ses_")


def _open_all(git: Git, git_paths: list[Path]) -> list[Repository]:
    repositories = []
    for git_path in (each for each in git_paths if is_dot_git(each) and not find_mark(each)):
        with contextlib.suppress(GitError):  # it stays read-only
            repositories.append(Repository.open(git, git_path.parent))
    return repositories


class _TrustedPaths:
    """Collects the paths that git trusts.

    One outside the workdir counts too, since a link or a writable mount may lead to it.
    """

    def __init__(self, workdir: Path, git: Git | None) -> None:
        self._workdir = workdir
        self._git = git
        self._reserved: list[Path] = []
        self._reserved_real: set[Path] = set()  # the same paths, with links resolved
        self._read_only: list[Path] = []  # not reserved: a placeholder in the place of one would stop git

    def protected(self) -> list[ProtectedPath]:
        return [
            *(ProtectedPath(path, ProtectionLevel.READ_ONLY, reserved=True) for path in self._reserved),
            *(
                ProtectedPath(path, ProtectionLevel.READ_ONLY)
                for path in self._read_only
                if not self._is_reserved(path)
            ),
        ]

    def add_repositories(self, git_paths: list[Path]) -> None:
        for git_path in git_paths:
            if git_path.is_relative_to(self._workdir):
                self._reserve(git_path)
        folders = {git_path: git_folder(git_path) for git_path in git_paths}
        for folder in folders.values():
            for each in (folder, common_folder(folder)):
                if not self._workdir.is_relative_to(real_path(each)):  # a worktree may lie in its bare repository
                    self._reserve(each)
        global_settings = [setting for file in global_config_files() for setting in self._read_config(file, set())]
        self._add_programs(
            self._workdir, [(key, value) for key, value in global_settings if value.startswith(("/", "~"))]
        )
        for git_path, folder in folders.items():
            common = common_folder(folder)
            files = (common / "config", folder / "config.worktree")
            own = [setting for file in files for setting in self._read_config(file, set())]
            self._add_hooks(common / "hooks")
            self._add_programs(git_path.parent if git_path.name == DOT_GIT else git_path, [*global_settings, *own])

    def add_stores_and_submodules(self, repository: Repository) -> None:
        """Protects a repository's object stores, and the folders of its uninitialised submodules."""
        for store in repository.object_stores():
            self._reserve(store)
        for path in repository.submodules():
            # `git status` would enter a repository that a session created there, and obey its config.
            if path.is_relative_to(self._workdir) and path != self._workdir and not is_dot_git(path / DOT_GIT):
                self._reserve(path)

    def _add_programs(self, root: Path, settings: list[Setting]) -> None:
        """Protects the hooks and the file monitor that these settings name."""
        for key, value in settings:
            if key == "core.hookspath" and value:
                hooks = as_path(value, root)
                if real_path(hooks) == self._workdir:
                    message = f"core.hooksPath is the workdir {self._workdir}, where the capsule could add a hook"
                    raise MurError("E-CAP-002", message, "keep the hooks in a folder of their own")
                self._add_hooks(hooks)
                if hooks.name == "_":  # husky's, which run the scripts in the folder above
                    self._add_hooks(hooks.parent)
            elif key == "core.fsmonitor" and not _BOOLEAN.fullmatch(value):
                self._read_only.append(self._follow_protected_links(as_path(value, root)))

    def _add_hooks(self, folder: Path) -> None:
        folder = self._reserve(folder)
        with contextlib.suppress(OSError):
            for hook in filter(Path.is_symlink, list(folder.iterdir())):
                self._reserve(hook)

    def _read_config(self, file: Path, seen: set[Path]) -> Iterator[Setting]:
        """Protects a config file and yields its settings.

        It follows every include, whose condition may hold tomorrow.
        """
        if real_path(file) in seen:
            return
        seen.add(real_path(file))
        self._read_only.append(self._follow_protected_links(file))
        text = read_regular_text(real_path(file))
        try:
            settings = settings_in(text, self._git) if text and self._git else []
        except GitError:
            return  # git stops at it too
        for key, value in settings:
            if not _INCLUDE.fullmatch(key):
                yield key, value
                continue
            included = as_path(value, file.parent)
            if self._is_writable(real_path(included)) and not os.path.exists(included):
                message = f"{file} includes {real_path(included)}, which is absent, so the capsule could write it"
                raise MurError("E-CAP-002", message, "create it, even empty, or remove the include")
            yield from self._read_config(included, seen)

    def _reserve(self, path: Path) -> Path:
        """Makes a path read-only and reserves its name. Returns the path with protected links resolved."""
        path = self._follow_protected_links(path)
        if not self._is_reserved(path):
            self._reserved.append(path)
            self._reserved_real.add(real_path(path))
        return path

    def _follow_protected_links(self, path: Path) -> Path:
        """Follows the links that lie in a protected folder. Any other in the workdir is left, to be refused."""
        for _ in range(MAX_LINKS):
            steps = (*reversed(path.parents), path)
            link = next(
                (step for step in steps if os.path.islink(step) and self._is_reserved(real_path(step.parent))), None
            )
            if not link:
                break
            path = link.parent / os.readlink(link) / path.relative_to(link)
        return path

    def _is_reserved(self, path: Path) -> bool:
        return ".." not in path.parts and any(each in self._reserved_real for each in (path, *path.parents))

    def _is_writable(self, path: Path) -> bool:
        return path.is_relative_to(self._workdir) and not self._is_reserved(path)
