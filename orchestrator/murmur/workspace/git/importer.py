"""Checks an agent's objects in a scratch folder, and only then lets them into the user's repository."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from murmur.locations import murmur_home
from murmur.workspace.git.agent_refs import collect_agent_refs
from murmur.workspace.git.filters.commits import CommitFilter
from murmur.workspace.git.filters.session import FilteredFiles
from murmur.workspace.git.private_dir import PrivateGitDir
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import GITLINK, File, parse_files
from murmur.workspace.git.scratch import commits_among, scratch_repository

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

    The constructor checks the objects, filters them and plans the branches, and only `create_branches` changes the
    repository. Each step may raise GitError or OSError.
    """

    def __init__(self, filtered: FilteredFiles, private_dir: PrivateGitDir, known: Sequence[str], prefix: str) -> None:
        """`known` holds what the refs pointed to when the session began."""
        self._repository, self._scratch = repository, scratch = filtered.repository, filtered.scratch
        unchecked = scratch_repository(scratch / "unchecked", repository, filtered.stores)
        self._checked = scratch_repository(scratch / "checked", repository, filtered.stores)
        self.agent_refs = collect_agent_refs(private_dir.git_folder(), scratch / "unchecked")
        for pack in (scratch / "unchecked" / "objects" / "pack").glob("*.pack"):
            unchecked.run("index-pack", str(pack))
        self._excluded_revs = [f"^{each}" for each in commits_among(self._checked, known).values()]
        fresh = {*self.agent_refs.tips, *self.agent_refs.stashes}.difference(known)
        commits = commits_among(unchecked, fresh)
        self._new: list[str] = []
        rewritten: dict[str, str] = {}
        if commits and (parents := self._verify_objects(unchecked, list(commits.values()))):
            left_out = murmur_home() / "unfiltered" / private_dir.session_id
            objects = scratch / "checked" / "objects"
            commit_filter = CommitFilter(filtered, self._checked, objects, private_dir.git_folder(), left_out)
            rewritten = commit_filter.rewrite(parents, parents.keys() & commits.values())
            self._new = list(rewritten.values())
        self._last_head = self.agent_refs.head
        self.agent_refs = replace(self.agent_refs, head=rewritten.get(self._last_head or "", self._last_head))
        new = {each: rewritten[commit] for each, commit in commits.items() if commit in rewritten}
        self.branches = self._plan_branches(prefix, new)

    def has_moved(self, start: str | None) -> bool:
        """Whether the agent ended on another commit than `start`, which may have filters where that had none."""
        return self._last_head != start

    def last_files(self) -> dict[str, File]:
        """The files of the commit that the agent ended on, as its own git had them."""
        listing = self._last_head and self._checked.try_text("ls-tree", "-r", "-z", self._last_head)
        return parse_files(listing or "")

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
            # The user may have amended and pruned what the agent built on, so only today's refs are left out.
            present = commits_among(self._checked, {object_id for _, object_id in existing})
            revs = [*(branch.commit for branch in self.branches), *(f"^{each}" for each in present.values())]
            with self._pack(self._checked, revs).open("rb") as pack:
                git.run("index-pack", "--stdin", stdin=pack)
            git.text("update-ref", "-m", "mur: the session's commits", "--stdin", feed=updates)

    def _pack(self, git: Git, revs: Sequence[str]) -> Path:
        base = self._scratch / "outgoing"
        checksum = git.text("pack-objects", "--revs", "--quiet", str(base), feed=revs).strip()
        return Path(f"{base}-{checksum}.pack")

    def _verify_objects(self, unchecked: Git, tips: list[str]) -> dict[str, list[str]]:
        """Verifies the new objects. Returns the parents of each new commit, the oldest commit first.

        A file may lie about its object's id, so they are packed, and the pack is hashed anew.
        """
        revs = [*tips, *self._excluded_revs]
        with self._pack(unchecked, revs).open("rb") as pack:
            self._checked.run("index-pack", "--stdin", "--fsck-objects", stdin=pack)
        self._checked.text("rev-list", "--objects", "--quiet", "--stdin", feed=revs)  # nothing is missing
        listing = self._checked.text("rev-list", "--parents", "--topo-order", "--reverse", "--stdin", feed=revs)
        return {commit: parents for commit, *parents in map(str.split, listing.splitlines())}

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


def _numbered(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name
