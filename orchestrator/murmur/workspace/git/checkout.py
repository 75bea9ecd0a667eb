"""A session's use of git in a borrowed workdir: what to protect, what to lend, and what to bring back."""

import os
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from murmur.engines.contract import Bind, Mount
from murmur.errors import Notice, Notify, io_error
from murmur.manifest.capsule import Capsule
from murmur.placeholders import is_placeholder
from murmur.threads import in_thread
from murmur.trace.events import Commits
from murmur.trace.recorder import Scope
from murmur.workspace.git.advice import advise
from murmur.workspace.git.importer import CommitImporter
from murmur.workspace.git.nested_repos import disarm, mark_new
from murmur.workspace.git.private_dir import GitDirState, PrivateGitDir
from murmur.workspace.git.private_files import make_private_folder, private_mounts
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import Repository
from murmur.workspace.git.survey import can_commit, survey_workdir
from murmur.workspace.gitfiles import DOT_GIT
from murmur.workspace.layout import WORKSPACE, Layout
from murmur.workspace.trees import make_accessible


class Checkout:
    def __init__(self, capsule: Capsule, layout: Layout, notify: Notify, *, returns_commits: bool) -> None:
        self._layout = layout
        self._notify = notify
        self._returns_commits = returns_commits
        self._is_writable = can_commit(capsule, layout)
        self._volumes = [WORKSPACE / name for name in capsule.manifest.sandbox.volumes]
        self._lent: tuple[PrivateGitDir, GitDirState] | None = None
        if returns_commits:
            self._recover()
        self._survey = survey_workdir(layout)
        self.protected = self._survey.protected
        if self._survey.obstacle and self._is_writable:
            notify(self._survey.obstacle)

    @property
    def written(self) -> list[Path]:
        """What the sandbox can write outside the workdir."""
        return [self._lent[0].private()] if self._lent else []

    @property
    def variables(self) -> dict[str, str]:
        """`npm install` would fail when husky tried to write its hooks, which are read-only."""
        return {"HUSKY": "0"} if any(each.path.name == ".husky" for each in self.protected) else {}

    def lend(self, mounts: list[Mount], shown: Path, held: ExitStack) -> list[Mount]:
        """The same mounts, with private folders in the place of the user's. They are ours until `held` is closed.

        `shown` is the workdir, or a replay's copy of it, whose refs and index may be those of an earlier day.
        """
        if not (repository := self._survey.repository):
            return mounts
        if shown != self._layout.workdir and repository.common == self._layout.workdir / DOT_GIT:
            copy = shown / DOT_GIT
            repository = replace(repository, git=repository.git.apart(copy), folder=copy)
        try:
            stand_ins = [*self._volumes, *(mount.target for mount in mounts if _is_stand_in(mount))]
            terms = self._terms(repository)
            loan = held.enter_context(closing(PrivateGitDir.begin(self._layout.session_id, terms)))
            for index, each in enumerate((repository, *self._survey.dependents)):
                root, folder = self._layout.inside(each.root), loan.private(index)
                if each is not repository and any(map(root.is_relative_to, set(stand_ins) - {WORKSPACE})):
                    continue
                make_private_folder(folder, each, [p.relative_to(root) for p in stand_ins if root in p.parents])
                mounts = [mount for mount in mounts if not mount.target.is_relative_to(root / DOT_GIT)]
                mounts += private_mounts(folder, each, root, writable=self._is_writable and each is repository)
        except OSError as error:
            raise io_error(error, f"make a private git folder for {repository.root}") from None
        if not self._returns_commits:
            held.callback(loan.end)
        self._lent = loan, terms
        return mounts

    async def bring_back(self, session: Scope) -> list[Notice]:
        """Only once the sandbox is gone. Returns what to tell the user."""
        event, notices = await in_thread(lambda: _settle(*self._lent, is_late=False) if self._lent else (None, []))
        warnings = await in_thread(lambda: list(mark_new(self._layout.workdir, self._survey.entries)))
        if event:
            session.record(event)
        return [*warnings, *notices]

    def _terms(self, repository: Repository) -> GitDirState:
        head = repository.head()
        known = {ref.object_id for ref in repository.refs()} | {stash.commit for stash in repository.stashes()}
        return GitDirState(
            workdir=_quoted(self._layout.workdir),
            root=_quoted(repository.root),
            head=head,
            known=sorted(known | {head} if head else known),
            entries=list(map(_quoted, self._survey.entries)),
            comes_back=self._returns_commits,
        )

    def _recover(self) -> None:
        for loan, terms in PrivateGitDir.abandoned():
            if not terms.comes_back:
                loan.end()
            elif (workdir := _path(terms.workdir)) == self._layout.workdir:
                _, notices = _settle(loan, terms, is_late=True)
                for notice in (*mark_new(workdir, set(map(_path, terms.entries))), *notices):
                    self._notify(replace(notice, message=f"from {loan.session_id}: {notice.message}"))


def _settle(loan: PrivateGitDir, terms: GitDirState, *, is_late: bool) -> tuple[Commits | None, list[Notice]]:
    """The loan ends, unless it holds commits that could not be delivered."""
    notices: list[Notice] = []
    try:
        if not (git := Git.find(_path(terms.workdir))):
            raise GitError("git is not installed on this machine")
        repository = Repository.open(git, _path(terms.root))
        name = _branch_name(repository, loan.session_id)
        make_accessible(loan.private())
        with tempfile.TemporaryDirectory(dir=loan.folder) as scratch:
            intake = CommitImporter(repository, loan.private(), terms.known, name, Path(scratch))
            if intake.branches:
                notices += disarm(intake.submodules(), list(map(_path, terms.entries)))
                intake.deliver()
        notices += advise(repository, intake.branches, intake.remains, terms.head, is_late=is_late)
    except (GitError, OSError, RecursionError) as error:
        hint = f"the next run in this workdir tries again, until you delete {loan.folder}; do not run git in there"
        notices.append(Notice("warning", f"the agent's commits were not brought back: {error}", hint))
        return Commits(error=str(error)), notices
    loan.end()
    if not intake.branches:
        return None, notices
    names = tuple(branch.name for branch in intake.branches)
    return Commits(branches=names, heads=tuple(branch.commit for branch in intake.branches)), notices


def _branch_name(repository: Repository, session_id: str) -> str:
    """Git cannot have both a branch `mur` and branches below it."""
    is_taken = any(ref.name.lower() == "refs/heads/mur" for ref in repository.refs())
    return f"mur-{session_id}" if is_taken else f"mur/{session_id}"


def _is_stand_in(mount: Mount) -> bool:
    """Whether it hides something, or is an empty folder that holds a name."""
    return not isinstance(mount, Bind) or (not mount.writable and is_placeholder(mount.source.lstat()))


def _quoted(path: Path) -> str:
    return quote(bytes(path))


def _path(quoted: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(quoted)))
