"""Finds the filtered files that an agent's commit moves to a path with no filter, as renaming their folder can."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from murmur.workspace.git.filters.commands import LFS, FilterError
from murmur.workspace.git.filters.session import FilteredFiles
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import File


class MoveFinder:
    """Asks git which new files are renamed ones, in a scratch repository."""

    def __init__(self, files: FilteredFiles, git: Git) -> None:
        self._files = files
        self._git = replace(git, variables={**git.variables, "GIT_INDEX_FILE": str(files.scratch / "moves")})

    def find(
        self,
        before: Mapping[str, File],
        after: Mapping[str, File],
        filters: Mapping[str, str],
        covered: Collection[str],
    ) -> dict[str, str]:
        """The new paths in `after`, but for the `covered`, that have a file which had one of `filters` in `before`."""
        gone = {path: before[path].blob for path in filters.keys() - after.keys()}
        added = {path: after[path].blob for path in after.keys() - before.keys()}
        if not gone or added.keys() <= set(covered):
            return {}
        # A file moves in its stored form, or in clear if git has read it anew.
        sources = self._renames(gone, added)
        if others := {path: added[path] for path in added.keys() - sources.keys() - set(covered)}:
            sizes = self._git.text("cat-file", "--batch-check=%(objectsize)", feed=others.values()).split()
            left = gone.keys() - set(sources.values())
            contents = {path: self._content(filters[path], path, gone[path], sizes) for path in left}
            sources |= self._renames(contents, others)
        return {path: filters[source] for path, source in sources.items() if path not in covered}

    def _content(self, name: str, path: str, blob: str, sizes: Collection[str]) -> str:
        """The id of the content that one of the user's blobs stands for. An agent's blob is its own content.

        LFS holds large files, so one is read only if a new file has its size.
        """
        with suppress(FilterError, GitError):
            if (
                name == LFS
                and self._files.history.text("cat-file", "blob", blob).rpartition(" ")[2].strip() not in sizes
            ):
                return blob
            self._files.smudge(name, path, blob, content := self._files.scratch / "moved")
            return self._git.text("hash-object", "-w", "--no-filters", str(content)).strip()
        return blob

    def _renames(self, gone: Mapping[str, str], added: Mapping[str, str]) -> dict[str, str]:
        """The earlier path of each added file that has one."""
        options = ("-r", "-z", "-M", "-l0", "--diff-filter=R", "--name-status")
        listing = self._git.text("diff-tree", *options, self._tree(gone), self._tree(added))
        return {new: old for old, new in re.findall(r"R\d+\0([^\0]+)\0([^\0]+)\0", listing)}

    def _tree(self, blobs: Mapping[str, str]) -> str:
        """Writes a tree of these files. Empty ones are left out, since each is like any other."""
        empty = self._git.text("hash-object", "--stdin").strip()
        entries = "".join(f"100644 {blob}\t{path}\0" for path, blob in blobs.items() if blob != empty)
        self._git.run("read-tree", "--empty")
        self._git.run("update-index", "-z", "--index-info", stdin=os.fsencode(entries))
        return self._git.text("write-tree", "--missing-ok").strip()
