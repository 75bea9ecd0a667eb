"""Checks an agent's objects in a folder apart, and only then lets them into the user's repository."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from murmur.workspace.git.agent_refs import take_remains
from murmur.workspace.git.disk import write_plain
from murmur.workspace.git.private_files import make_git_folder
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import GITLINK, Repository
from murmur.workspace.gitfiles import read_plain

MAX_BRANCHES = 100


@dataclass(frozen=True)
class Branch:
    name: str
    commit: str
    count: int  # of commits that the user did not have
    place: str | None  # where the agent had it; None for a stash


class CommitImporter:
    """Making one does the checks, and leaves the user's repository as it is. Raises GitError or OSError."""

    def __init__(self, repository: Repository, private: Path, known: Sequence[str], prefix: str, scratch: Path) -> None:
        """`known` holds what the refs pointed to when the session began."""
        self._repository = repository
        self._scratch = scratch
        unchecked, self._checked = self._open("unchecked"), self._open("checked")
        self.remains = take_remains(private, scratch / "unchecked")
        for pack in self._packs("unchecked"):
            unchecked.run("index-pack", str(pack))
        self._old = [f"^{each}" for each in _commits_among(self._checked, known).values()]
        fresh = {*self.remains.tips, *self.remains.stashes}.difference(known)
        commits = _commits_among(unchecked, fresh)
        self._new: list[str] = []
        if commits:
            self._check(unchecked, list(commits.values()))
        new = set(self._new)
        self.branches = self._name(prefix, {each: commit for each, commit in commits.items() if commit in new})

    def submodules(self) -> list[Path]:
        """Where the new commits add one."""
        options = ("--stdin", "-r", "-m", "--root", "-z", "--no-commit-id", "--no-renames", "--diff-filter=AT")
        fields = self._checked.text("diff-tree", *options, feed=self._new).split("\0")
        added = {name for change, name in zip(fields[::2], fields[1::2], strict=False) if change[8:14] == GITLINK}
        return [self._repository.root / name for name in sorted(added)]

    def deliver(self) -> None:
        """All of the branches are made, or none. One that a killed `mur` has made already is left alone."""
        git, existing = self._repository.git, {(ref.name, ref.object_id) for ref in self._repository.refs()}
        wanted = [(f"refs/heads/{branch.name}", branch.commit) for branch in self.branches]
        if orders := [f"create {ref} {commit}" for ref, commit in wanted if (ref, commit) not in existing]:
            for pack in self._packs("checked"):
                with pack.open("rb") as file:
                    git.run("index-pack", "--stdin", stdin=file)
            git.text("update-ref", "-m", "mur: the session's commits", "--stdin", feed=orders)

    def _open(self, name: str) -> Git:
        folder, common = self._scratch / name, self._repository.common
        make_git_folder(folder, self._repository, [("core.bare", "true")])
        write_plain(folder / "objects" / "info" / "alternates", f"{common / 'objects'}\n")
        if shallow := read_plain(common / "shallow"):
            write_plain(folder / "shallow", shallow)
        return self._repository.git.apart(folder)

    def _packs(self, name: str) -> list[Path]:
        return list((self._scratch / name / "objects" / "pack").glob("*.pack"))

    def _check(self, unchecked: Git, tips: list[str]) -> None:
        """A file may lie about its object's id. So they are packed, and the pack is hashed anew."""
        span = [*tips, *self._old]
        base = self._scratch / "unchecked" / "outgoing"
        checksum = unchecked.text("pack-objects", "--revs", "--quiet", str(base), feed=span).strip()
        with open(f"{base}-{checksum}.pack", "rb") as pack:
            self._checked.run("index-pack", "--stdin", "--fsck-objects", stdin=pack)
        self._checked.text("rev-list", "--objects", "--quiet", "--stdin", feed=span)  # nothing is missing
        self._new = self._checked.text("rev-list", "--stdin", feed=span).split()

    def _name(self, prefix: str, commits: dict[str, str]) -> list[Branch]:
        """HEAD's line of work comes first. A tip that another one contains needs no branch."""
        places: dict[str, str] = {}
        for each, place in self.remains.tips.items():
            if each in commits:
                places.setdefault(commits[each], place)
        parents = self._checked.text("rev-list", "--parents", "--stdin", feed=[*places, *self._old]) if places else ""
        contained = set(re.findall(r" (\w+)", parents)) - {self.remains.head}
        lines = [commit for commit in places if commit not in contained]
        stashes = [commits[each] for each in self.remains.stashes if each in commits]
        if len(lines) + len(stashes) > MAX_BRANCHES:
            raise GitError(f"they would need over {MAX_BRANCHES} branches")
        return [
            *(Branch(_numbered(prefix, n), each, self._count(each), places[each]) for n, each in enumerate(lines)),
            *(Branch(_numbered(f"{prefix}-stash", n), each, 0, None) for n, each in enumerate(stashes)),
        ]

    def _count(self, tip: str) -> int:
        return int(self._checked.text("rev-list", "--count", "--stdin", feed=[tip, *self._old]))


def _commits_among(git: Git, ids: Iterable[str]) -> dict[str, str]:
    """The commit that each names, itself or through a tag."""
    asked = list(ids)
    answers = git.text("cat-file", "--batch-check=%(objectname)", feed=(f"{each}^{{commit}}" for each in asked))
    return {each: answer for each, answer in zip(asked, answers.splitlines(), strict=True) if answer.isalnum()}


def _numbered(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name
