"""Rewrites an agent's commits so that each filtered file is stored as the user's own git would have stored it."""

import filecmp
import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from murmur.links import real_path
from murmur.workspace.git.files import read_regular_bytes
from murmur.workspace.git.filters.attributes import Attributes, attribute_files, is_attribute_file
from murmur.workspace.git.filters.commands import LFS, FilterError, encrypts, signature
from murmur.workspace.git.filters.moves import MoveFinder
from murmur.workspace.git.filters.session import FilteredFiles, has_signature
from murmur.workspace.git.program import Git
from murmur.workspace.git.repository import File, parse_files

MAX_POINTER_BYTES = 1024


class CommitFilter:
    """Applies the user's filters to new commits, in a scratch repository.

    A file is filtered if it was when the session began, if its commit says so, or if it was before the agent moved it.
    One that the files on disk put under git-crypt is encrypted in earlier commits too. A change that cannot be filtered
    is left out of the commit, so no raw content reaches the user's repository.
    """

    def __init__(self, files: FilteredFiles, git: Git, objects: Path, private: Path, left_out: Path) -> None:
        """`objects` is the store of `git`, and `private` the agent's git folder. `left_out` keeps what is left out."""
        self._files, self._git, self._objects, self._private, self._left_out = files, git, objects, private, left_out
        self._tree = lru_cache(4)(lambda commit: parse_files(git.text("ls-tree", "-r", "-z", commit)))
        self._attribute_sets: dict[tuple[tuple[str, File], ...], Attributes] = {}
        self._staged = set(files.staged.values())
        self._stored: set[str] = set()  # the blobs that the user has committed under a filter
        self._inherited: set[str] = set()  # and those that were committed before their filter came
        self._at_end = files.at_start
        self._results: dict[tuple[str, str, str], str | None] = {}
        self._move_finder = MoveFinder(files, git)
        self._moved: dict[str, dict[str, str]] = {}  # for each commit, the filter of each file that has left its own
        self._content = files.scratch / "content"

    def rewrite(self, parents: Mapping[str, Sequence[str]], tips: Collection[str]) -> dict[str, str]:
        """Maps each commit to its filtered form, which is often itself. `parents` has them, the oldest first."""
        bases = {parent for each in parents.values() for parent in each} - parents.keys()
        rewritten = {commit: commit for commit in parents}
        if not self._may_have_filters(parents, bases):
            return rewritten
        repository = self._files.repository
        on_disk = attribute_files(self._files.worktree, {path for tip in tips for path in self._tree(tip)})
        self._at_end = Attributes(repository, on_disk, self._files.scratch)
        for base in bases:
            tree = self._tree(base)
            self._stored.update(tree[path].blob for path in self._attributes(base).filters(tree))
            self._inherited.update(tree[path].blob for path in self._filters(base))
        uncovered: dict[str, str] = {}
        for commit, originals in parents.items():
            new_parents = [rewritten.get(parent, parent) for parent in originals]
            self._follow_moves(commit, originals)
            changes = self._changes(commit, originals[:1], new_parents[:1])
            if changes or new_parents != list(originals):
                rewritten[commit] = self._commit(commit, changes, new_parents)
            for parent in originals[:1]:
                uncovered |= self._uncovered(parent, commit)
        for tip in tips:
            covered = self._attributes(tip).filters(uncovered)
            for path in (uncovered.keys() & self._tree(tip).keys()) - covered.keys():
                self._files.report_lost_filter(path, uncovered[path])
            for path, name in self._moved[tip].items():
                self._files.report_move(path, name)
        return rewritten

    def _may_have_filters(self, commits: Collection[str], bases: Collection[str]) -> bool:
        if self._files.at_start.has_filters or any(self._attributes(base).has_filters for base in bases):
            return True
        options = ("--stdin", "-r", "-m", "--root", "-z", "--no-commit-id", "--no-renames", "--name-only")
        return any(map(is_attribute_file, self._git.text("diff-tree", *options, feed=commits).split("\0")))

    def _attributes(self, commit: str) -> Attributes:
        key = tuple((path, file) for path, file in self._tree(commit).items() if is_attribute_file(path))
        if key not in self._attribute_sets:
            texts = {path: self._git.text("cat-file", "blob", file.blob) for path, file in key}
            self._attribute_sets[key] = Attributes(self._files.repository, texts, self._files.scratch)
        return self._attribute_sets[key]

    def _filters(self, commit: str) -> dict[str, str]:
        named = self._files.filters(self._tree(commit), self._files.at_start, self._attributes(commit))
        secret = {path: name for path, name in self._at_end.filters(self._tree(commit)).items() if encrypts(name)}
        return self._moved.get(commit, {}) | secret | named

    def _follow_moves(self, commit: str, parents: Sequence[str]) -> None:
        """Notes the files of a commit that it, or one before it, has moved to a path with no filter."""
        tree, covered = self._tree(commit), self._filters(commit)
        moved = {path: name for parent in parents for path, name in self._moved.get(parent, {}).items()}
        if len(parents) == 1:  # what a merge brings in has been followed, or is the user's own work
            moved |= self._move_finder.find(self._tree(parents[0]), tree, self._filters(parents[0]), covered)
        self._moved[commit] = {path: name for path, name in moved.items() if path in tree and path not in covered}

    def _uncovered(self, parent: str, commit: str) -> dict[str, str]:
        """The files that a commit takes from under their filter, each with its name."""
        before, after = self._attributes(parent), self._attributes(commit)
        if before is after:
            return {}
        was, now = (self._files.filters(self._tree(commit), each) for each in (before, after))
        return {path: name for path, name in was.items() if path not in now}

    def _changes(self, commit: str, parent: Sequence[str], new_parent: Sequence[str]) -> dict[str, File | None]:
        """The files to replace in a commit, or with None to drop. Each parent is a list of the first, if it has one."""
        tree, changes = self._tree(commit), dict[str, File | None]()
        own = self._attributes(commit).filters(tree)
        filters = {
            path: name
            for path, name in self._filters(commit).items()
            if tree[path].blob not in (self._stored if path in own else self._inherited)
        }
        self._files.find_versions([path for path, name in filters.items() if self._files.commands.hides_content(name)])
        earlier = self._files.in_history([(path, tree[path].blob) for path in filters])
        for path, name in filters.items():
            file = tree[path]
            if (key := (name, path, file.blob)) not in self._results:
                is_users = (path, file.blob) in earlier or file.blob in self._staged
                self._results[key] = self._stored_form(*key, is_users=is_users)
                if parent and self._results[key] != file.blob:
                    self._check_was_readable(name, path, self._tree(parent[0]).get(path))
            if not (blob := self._results[key]):
                changes[path] = self._tree(new_parent[0]).get(path) if new_parent else None
            elif blob != file.blob:
                changes[path] = file._replace(blob=blob)
        return changes

    def _stored_form(self, name: str, path: str, blob: str, *, is_users: bool) -> str | None:
        """The id of a blob's stored form, or None if the change must be left out."""
        if is_users and not signature(name):
            return blob
        with self._content.open("wb") as file:
            self._git.run("cat-file", "blob", blob, stdout=file)
        try:
            if not has_signature(name, self._content):
                if self._files.has_stored_lines(name, path, self._content):
                    self._files.report_blind_edit(path, name)
                return self._files.commands.clean(name, path, self._content, self._objects)
            if is_users:
                return blob
            if name != LFS:
                raise FilterError(f"it is in the form that the filter {name} stores, but is none of your versions")
            return self._lfs_pointer(path, blob)
        except FilterError as error:
            self._leave_out(path, blob, str(error))
            return None

    def _lfs_pointer(self, path: str, blob: str) -> str:
        """Keeps a pointer whose content the user has. The agent's own git-lfs may have put that in its git folder."""
        pointer = read_regular_bytes(self._content, limit=MAX_POINTER_BYTES)
        if match := re.fullmatch(rb"version \S+\noid sha256:((\w\w)(\w\w)\w{60})\nsize \d+\n", pointer):
            name = os.fsdecode(b"/".join(match.group(2, 3, 1)))
            if (self._files.repository.lfs_store() / name).is_file():
                return blob
            content = self._private / "lfs" / "objects" / name
            if real_path(content) == content and content.is_file():
                return self._files.commands.clean(LFS, path, content, self._objects)
        raise FilterError("it is an LFS pointer to content that you do not have")

    def _leave_out(self, path: str, blob: str, reason: str) -> None:
        """Warns of a version that cannot be committed, and keeps a copy unless the working tree has it."""
        on_disk = self._files.worktree / path
        hint = "your files hold it: commit it with your own git, once you have read the session's changes"
        if real_path(on_disk) != on_disk or not on_disk.is_file() or not filecmp.cmp(on_disk, self._content, False):
            copy = self._left_out / blob[:12] / path
            self._left_out.parent.mkdir(0o700, exist_ok=True)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._content, copy)
            hint = f"the versions that your files do not hold are in {self._left_out}"
        self._files.report(path, f"the agent's commits came back without their changes to {{}}: {reason}", hint)

    def _check_was_readable(self, name: str, path: str, before: File | None) -> None:
        """Warns if the agent started from a stored form. Where that has a signature, the result shows it."""
        if before and not signature(name) and self._files.was_unreadable(name, path, before.blob):
            self._files.report_blind_edit(path, name)

    def _commit(self, commit: str, changes: Mapping[str, File | None], parents: Sequence[str]) -> str:
        """Writes a copy of a commit with other files and parents. A signature would no longer hold, and is dropped."""
        git = replace(
            self._git, variables={**self._git.variables, "GIT_INDEX_FILE": str(self._files.scratch / "index")}
        )
        git.run("read-tree", commit)
        absent = File("0", "0" * len(commit))
        entries = "".join(f"{' '.join(file or absent)}\t{path}\0" for path, file in changes.items())
        git.run("update-index", "-z", "--index-info", stdin=os.fsencode(entries))
        first = [f"tree {git.text('write-tree', '--missing-ok').strip()}", *(f"parent {each}" for each in parents)]
        header, _, message = git.run("cat-file", "commit", commit).partition(b"\n\n")
        rest = [
            field for field in re.split(rb"\n(?! )", header) if not field.startswith((b"tree ", b"parent ", b"gpgsig"))
        ]
        text = b"\n".join([*map(str.encode, first), *rest, b"", message])
        return git.run("hash-object", "-t", "commit", "-w", "--stdin", stdin=text).decode().strip()
