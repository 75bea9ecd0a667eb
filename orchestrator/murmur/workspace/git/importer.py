"""Checks an agent's objects in a scratch folder, and only then lets them into the user's repository."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from murmur.workspace.git.agent_refs import collect_agent_refs
from murmur.workspace.git.private_dir import make_git_folder
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import GITLINK, Repository
from murmur.workspace.gitfiles import read_regular_text, write_git_file

MAX_BRANCHES = 100


@dataclass(frozen=True)
class Branch:
    """A branch to create in the user's repository, for one of the agent's lines of work or stashes."""

    name: str
    commit: str
    count: int  # of commits that the user did not have
    label: str | None  # where the agent had it, such as its branch's name; None for a stash


class CommitImporter:
    """Imports an agent's commits into the user's repository, as new branches.

    The constructor checks the objects and plans the branches, and only `create_branches` changes the repository. Each
    step may raise GitError or OSError.
    """

    def __init__(self, repository: Repository, private: Path, known: Sequence[str], prefix: str, scratch: Path) -> None:
        """`known` holds what the refs pointed to when the session began."""
        self._repository = repository
        self._scratch = scratch
        unchecked, self._checked = self._scratch_repository("unchecked"), self._scratch_repository("checked")
        self.agent_refs = collect_agent_refs(private, scratch / "unchecked")
        for pack in self._packs("unchecked"):
            unchecked.run("index-pack", str(pack))
        self._excluded_revs = [f"^{each}" for each in _commits_among(self._checked, known).values()]
        fresh = {*self.agent_refs.tips, *self.agent_refs.stashes}.difference(known)
        commits = _commits_among(unchecked, fresh)
        self._new: list[str] = []
        if commits:
            self._verify_objects(unchecked, list(commits.values()))
        new = set(self._new)
        self.branches = self._plan_branches(prefix, {each: commit for each, commit in commits.items() if commit in new})

    def submodules(self) -> list[Path]:
        """The paths at which the new commits add a submodule."""
        options = ("--stdin", "-r", "-m", "--root", "-z", "--no-commit-id", "--no-renames", "--diff-filter=AT")
        fields = self._checked.text("diff-tree", *options, feed=self._new).split("\0")
        added = {name for change, name in zip(fields[::2], fields[1::2], strict=False) if change[8:14] == GITLINK}
        return [self._repository.root / name for name in sorted(added)]

    def create_branches(self) -> None:
        """Copies the checked objects in, and creates all of the branches or none.

        One that a killed `mur` has created already is left alone.
        """
        git, existing = self._repository.git, {(ref.name, ref.object_id) for ref in self._repository.refs()}
        wanted = [(f"refs/heads/{branch.name}", branch.commit) for branch in self.branches]
        if updates := [f"create {ref} {commit}" for ref, commit in wanted if (ref, commit) not in existing]:
            for pack in self._packs("checked"):
                with pack.open("rb") as file:
                    git.run("index-pack", "--stdin", stdin=file)
            git.text("update-ref", "-m", "mur: the session's commits", "--stdin", feed=updates)

    def _scratch_repository(self, name: str) -> Git:
        """Creates a bare scratch repository that can read the user's objects."""
        folder, common = self._scratch / name, self._repository.common
        make_git_folder(folder, self._repository, [("core.bare", "true")])
        write_git_file(folder / "objects" / "info" / "alternates", f"{common / 'objects'}\n")
        if shallow := read_regular_text(common / "shallow"):
            write_git_file(folder / "shallow", shallow)
        return self._repository.git.isolated(folder)

    def _packs(self, name: str) -> list[Path]:
        return list((self._scratch / name / "objects" / "pack").glob("*.pack"))

    def _verify_objects(self, unchecked: Git, tips: list[str]) -> None:
        """Verifies the new objects.

        A file may lie about its object's id, so they are packed, and the pack is hashed anew.
        """
        revs = [*tips, *self._excluded_revs]
        base = self._scratch / "unchecked" / "outgoing"
        checksum = unchecked.text("pack-objects", "--revs", "--quiet", str(base), feed=revs).strip()
        with open(f"{base}-{checksum}.pack", "rb") as pack:
            self._checked.run("index-pack", "--stdin", "--fsck-objects", stdin=pack)
        self._checked.text("rev-list", "--objects", "--quiet", "--stdin", feed=revs)  # nothing is missing
        self._new = self._checked.text("rev-list", "--stdin", feed=revs).split()

    def _plan_branches(self, prefix: str, commits: dict[str, str]) -> list[Branch]:
        """Names a branch for each tip and stash, HEAD's first. A tip that another one contains needs no branch."""
        labels: dict[str, str] = {}
        for each, label in self.agent_refs.tips.items():
            if each in commits:
                labels.setdefault(commits[each], label)
        parents = (
            self._checked.text("rev-list", "--parents", "--stdin", feed=[*labels, *self._excluded_revs])
            if labels
            else ""
        )
        contained = set(re.findall(r" (\w+)", parents)) - {self.agent_refs.head}
        lines = [commit for commit in labels if commit not in contained]
        stashes = [commits[each] for each in self.agent_refs.stashes if each in commits]
        if len(lines) + len(stashes) > MAX_BRANCHES:
            raise GitError(f"they would need over {MAX_BRANCHES} branches")
        return [
            *(Branch(_numbered(prefix, n), each, self._count(each), labels[each]) for n, each in enumerate(lines)),
            *(Branch(_numbered(f"{prefix}-stash", n), each, 0, None) for n, each in enumerate(stashes)),
        ]

    def _count(self, tip: str) -> int:
        return int(self._checked.text("rev-list", "--count", "--stdin", feed=[tip, *self._excluded_revs]))


def _commits_among(git: Git, ids: Iterable[str]) -> dict[str, str]:
    """Maps each id to the commit that it names, itself or through a tag. Ids that name none are left out."""
    asked = list(ids)
    answers = git.text("cat-file", "--batch-check=%(objectname)", feed=(f"{each}^{{commit}}" for each in asked))
    return {each: answer for each, answer in zip(asked, answers.splitlines(), strict=True) if answer.isalnum()}


def _numbered(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name
