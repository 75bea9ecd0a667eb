"""A session's use of git in a user's workdir: what to protect, the private git folder, and the import of commits."""

import tempfile
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from murmur.engines.contract import Bind, Mount
from murmur.errors import Notice, Notify, io_error
from murmur.locations import murmur_home
from murmur.manifest.capsule import Capsule
from murmur.placeholders import is_placeholder
from murmur.threads import in_thread
from murmur.trace.events import Commits
from murmur.trace.recorder import Scope
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.copies.tree import copy_tree
from murmur.workspace.git.advice import Files, advise
from murmur.workspace.git.discovery import can_commit, discover_repositories
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.git.filters.session import FilteredFiles
from murmur.workspace.git.filters.stand_in import StandIn
from murmur.workspace.git.filters.worktree import smudge_worktree
from murmur.workspace.git.folder_setup import add_attributes, make_private_folder, private_mounts
from murmur.workspace.git.importer import CommitImporter
from murmur.workspace.git.linked_objects import link_objects
from murmur.workspace.git.nested_repos import disable_new_submodules, mark_new
from murmur.workspace.git.private_dir import FilterState, GitDirState, PrivateGitDir, quoted, unquoted
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.remotes import remote_settings
from murmur.workspace.git.repository import File, Repository
from murmur.workspace.layout import WORKSPACE, Layout
from murmur.workspace.snapshots.history import is_unused
from murmur.workspace.trees import make_accessible, remove_tree

CLOCK_LAG_NS = 50_000_000  # a file's times come from a coarser clock


class Imported(NamedTuple):
    """The outcome of importing a session's commits. How to take them depends on where its files end up."""

    event: Commits | None
    notices: list[Notice]
    advice: Callable[[Files], Iterable[Notice]] = lambda _: ()


class Checkout:
    """Lets an agent use git in the user's working tree, with no write access to the user's `.git`.

    With `returns_commits`, the constructor first imports the commits that killed sessions left for this workdir.
    """

    def __init__(self, capsule: Capsule, layout: Layout, notify: Notify, *, returns_commits: bool) -> None:
        self._capsule = capsule
        self._layout = layout
        self._notify = notify
        self._returns_commits = returns_commits
        self._is_writable = can_commit(capsule, layout)
        self._volumes = [WORKSPACE / name for name in capsule.manifest.sandbox.volumes]
        mounted = (capsule.path(mount.source).resolve() for mount in capsule.manifest.sandbox.mounts if mount.writable)
        self._agent_folders = [layout.workdir, murmur_home().resolve(), *mounted]  # volumes are in the second
        self._private: tuple[PrivateGitDir, GitDirState] | None = None
        self.replaced: list[Path] = []  # each `.git` of the user's that the sandbox has a private folder in place of
        if returns_commits:
            recover_commits(layout.workdir, notify)
        self._found = discover_repositories(layout)
        self.protected = self._found.protected
        if self._found.commit_notice and self._is_writable:
            notify(self._found.commit_notice)

    @property
    def writable_folders(self) -> list[Path]:
        """The host folders outside the workdir that the sandbox can write to."""
        return [self._private[0].git_folder()] if self._private else []

    @property
    def variables(self) -> dict[str, str]:
        """Variables for the sandbox. Husky is turned off, or `npm install` would fail to write its read-only hooks."""
        return {"HUSKY": "0"} if any(each.path.name == ".husky" for each in self.protected) else {}

    def mount_private_dirs(self, mounts: list[Mount], mounted_workdir: Path, held: ExitStack) -> list[Mount]:
        """Returns `mounts` with private git folders in place of the user's. They are locked until `held` is closed.

        `mounted_workdir` is the workdir, or a replay's copy of it, whose refs and index may be those of an earlier day.
        """
        if not (repository := self._found.repository):
            return mounts
        if mounted_workdir != self._layout.workdir and repository.common == self._layout.workdir / DOT_GIT:
            copy = mounted_workdir / DOT_GIT
            repository = replace(repository, git=repository.git.isolated(copy), folder=copy)
        try:
            masked = [*self._volumes, *(mount.target for mount in mounts if _masks_host_path(mount))]
            private_dir = held.enter_context(closing(PrivateGitDir.create(self._layout.session_id)))
            link_objects(repository, private_dir.linked_objects, private_dir.session_id)
            stand_in = StandIn(repository, private_dir.folder / "filters", self._agent_folders)
            top = self._layout.inside(repository.root)
            state = self._starting_state(repository, stand_in.prepare(_below(top, masked)))
            private_dir.save(state)
            for index, each in enumerate((repository, *self._found.dependents)):
                root, folder, is_own = self._layout.inside(each.root), private_dir.git_folder(index), each is repository
                if not is_own and any(map(root.is_relative_to, set(masked) - {WORKSPACE})):
                    continue
                added = stand_in.settings if is_own else []
                added = [*added, *remote_settings(each.settings, self._capsule, has_filters=bool(added))]
                make_private_folder(folder, each, _below(root, masked), added)
                stores = [*each.object_stores(), *([private_dir.linked_objects.resolve()] if is_own else [])]
                mounts = [mount for mount in mounts if not mount.target.is_relative_to(root / DOT_GIT)]
                mounts += private_mounts(folder, each, root, stores, writable=self._is_writable and is_own)
                self.replaced.append(each.root / DOT_GIT)
            add_attributes(private_dir.git_folder(), stand_in.attributes)
            mounts += stand_in.mounts
        except OSError as error:
            raise io_error(error, f"make a private git folder for {repository.root}") from None
        if not self._returns_commits:
            held.callback(private_dir.remove)
        self._private = private_dir, state
        return mounts

    def continue_from(self, other: "Checkout") -> None:
        """Gives the private git folder the commits, refs and index that another session's has now."""
        try:
            for ours, theirs in zip(self.writable_folders, other.writable_folders, strict=False):
                remove_tree(ours)
                copy_tree(theirs, ours)
        except OSError as error:
            raise io_error(error, "copy the private git folder") from None

    async def import_commits(self, session: Scope) -> Imported:
        """Imports the agent's commits. Call it only once the sandbox is gone."""
        imported = await in_thread(lambda: _import_and_remove(*self._private) if self._private else Imported(None, []))
        workdir, git_paths = self._layout.workdir, self._found.git_paths
        warnings = await in_thread(lambda: _mark_new(workdir, self._layout.session_id, git_paths))
        if imported.event:
            session.record(imported.event)
        return imported._replace(notices=[*warnings, *imported.notices])

    def _starting_state(self, repository: Repository, filters: FilterState) -> GitDirState:
        head = repository.head()
        known = {ref.object_id for ref in repository.refs()} | {stash.commit for stash in repository.stashes()}
        return GitDirState(
            workdir=quoted(self._layout.workdir),
            root=quoted(repository.root),
            head=head,
            known=sorted(known | {head} if head else known),
            entries=list(map(quoted, self._found.git_paths)),
            comes_back=self._returns_commits,
            filters=filters,
        )


def recover_commits(workdir: Path, notify: Notify) -> None:
    """Imports the commits that killed sessions left for this workdir. A killed replay's git folder is only removed."""
    for private_dir, state in PrivateGitDir.abandoned():
        if not state.comes_back:
            private_dir.remove()
        elif _unquoted(state.workdir) == workdir:
            _, notices, advice = _import_and_remove(private_dir, state)
            notices += advice("unknown")
            for notice in (*_mark_new(workdir, private_dir.session_id, set(map(_unquoted, state.entries))), *notices):
                notify(replace(notice, message=f"from {private_dir.session_id}: {notice.message}"))


def _mark_new(workdir: Path, session_id: str, before: Collection[Path]) -> list[Notice]:
    """No repository comes back from a copy, so one that is new beside that is the user's own."""
    return [] if PrivateCopy.of(workdir, session_id).folder.exists() else list(mark_new(workdir, before))


def _import_and_remove(private_dir: PrivateGitDir, state: GitDirState) -> Imported:
    """Imports the commits of a private git folder, and removes it. It stays if they could not be imported."""
    if is_unused(_unquoted(state.workdir), private_dir.session_id):
        private_dir.remove()
        return Imported(None, [])
    notices: list[Notice] = []
    try:
        if not (git := Git.find(_unquoted(state.workdir))):
            raise GitError("git is not installed on this machine")
        repository = Repository.open(git, _unquoted(state.root))
        workdir, worktree = _unquoted(state.workdir), repository.root
        written_since = state.filters.started_ns - CLOCK_LAG_NS
        if (copy := PrivateCopy.of(workdir, private_dir.session_id)).folder.exists():
            worktree, written_since = copy.files / worktree.relative_to(workdir), copy.completed_ns
        make_accessible(private_dir.git_folder())
        stores = [store for store in (repository.common / "objects", private_dir.linked_objects) if store.is_dir()]
        with tempfile.TemporaryDirectory(dir=private_dir.folder) as scratch:
            filtered = FilteredFiles(repository, worktree, state.filters, state.known, stores, Path(scratch))
            last_files: dict[str, File] = {}
            try:
                name = _branch_name(repository, private_dir.session_id)
                importer = CommitImporter(filtered, private_dir, state.known, name)
                last_files = (
                    importer.last_files() if filtered.at_start.has_filters or importer.has_moved(state.head) else {}
                )
            finally:  # the files need mending whatever becomes of the commits
                smudge_worktree(filtered, last_files, written_since)
                notices += filtered.warnings()
            if importer.branches:
                submodules = importer.submodules() if worktree == repository.root else []
                notices += disable_new_submodules(submodules, list(map(_unquoted, state.entries)))
                importer.create_branches()
        advice = partial(
            advise,
            repository,
            importer.branches,
            importer.agent_refs,
            state.head,
            has_filter_problems=filtered.has_problems,
        )
    except (GitError, OSError, RecursionError) as error:
        hint = (
            f"the next run in this workdir tries again, until you delete {private_dir.folder}; do not run git in there"
        )
        notices.append(Notice("warning", f"the agent's commits were not brought back: {error}", hint))
        return Imported(Commits(error=str(error)), notices)
    private_dir.remove()
    if not importer.branches:
        return Imported(None, notices, advice)
    names = tuple(branch.name for branch in importer.branches)
    heads = tuple(branch.commit for branch in importer.branches)
    return Imported(Commits(branches=names, heads=heads), notices, advice)


def _branch_name(repository: Repository, session_id: str) -> str:
    """The name for a session's branch. Git cannot have both a branch `mur` and branches below `mur/`."""
    is_taken = any(ref.name.lower() == "refs/heads/mur" for ref in repository.refs())
    return f"mur-{session_id}" if is_taken else f"mur/{session_id}"


def _masks_host_path(mount: Mount) -> bool:
    """Whether a mount hides what the host has at its path, or is a placeholder that reserves the name."""
    return not isinstance(mount, Bind) or (not mount.writable and is_placeholder(mount.source.lstat()))


def _below(root: PurePosixPath, paths: list[PurePosixPath]) -> list[PurePosixPath]:
    return [path.relative_to(root) for path in paths if root in path.parents]


def _unquoted(path: str) -> Path:
    return Path(unquoted(path))
