"""A repository of the user's, read with git's plumbing."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from murmur.links import real_path
from murmur.workspace.git.config import Setting, as_path, parse_settings
from murmur.workspace.git.files import DOT_GIT, common_folder, git_folder, read_pointer, read_regular_text
from murmur.workspace.git.program import Git, GitError

GITLINK = "160000"  # the mode of a submodule


@dataclass(frozen=True)
class Ref:
    """A git ref, as `git for-each-ref` lists it."""

    name: str
    object_id: str
    target: str  # of a symbolic one


@dataclass(frozen=True)
class Stash:
    """One entry of `git stash list`."""

    commit: str
    note: str  # who, when and what, as in a reflog


class File(NamedTuple):
    """A regular file in a tree or an index."""

    mode: str
    blob: str


def parse_files(listing: str) -> dict[str, File]:
    """The regular files, by path, in the output of `git ls-tree -r -z` or `git ls-files --stage -z`."""
    entries = re.findall(r"\0(100\d+) (?:blob )?(\w+)[ \d]*\t([^\0]+)", f"\0{listing}")
    return {path: File(mode, blob) for mode, blob, path in entries}


@dataclass(frozen=True)
class Repository:
    """One of the user's working trees, with its git folders and settings. Its methods only read."""

    git: Git
    root: Path
    folder: Path  # of this working tree: its HEAD and its index
    common: Path  # shared by all of its working trees: objects, config and hooks
    object_format: str
    settings: tuple[Setting, ...]

    @classmethod
    def open(cls, git: Git, root: Path) -> "Repository":
        """Opens the repository at `root`.

        Raises GitError, with a reason to show, unless `root` is the working tree that its `.git` says it is.
        """
        git, dot_git = git.at(root), root / DOT_GIT
        folder = real_path(git_folder(dot_git))
        object_format, _, top = git.text("rev-parse", "--show-object-format", "--show-toplevel").partition("\n")
        if object_format.startswith("-"):
            raise GitError("git is older than 2.25")
        if Path(top.removesuffix("\n")) != root:
            raise GitError(f"core.worktree puts the files of {dot_git} somewhere else")
        settings = tuple(parse_settings(git.text("config", "--list", "--null")))
        owner = read_pointer(folder / "gitdir")
        if folder != dot_git and "core.worktree" not in dict(settings) and not (owner and real_path(owner) == dot_git):
            # Or one line in a file would open any repository on this machine to the capsule.
            raise GitError(f"{dot_git} points to {folder}, which does not point back with core.worktree")
        return cls(git, root, folder, real_path(common_folder(folder)), object_format, settings)

    def head(self) -> str | None:
        """The id of HEAD's commit, or None before the first commit."""
        return self.git.try_text("rev-parse", "--quiet", "--verify", "HEAD")

    def branch(self) -> str | None:
        """The full ref name of the current branch, or None if HEAD is detached."""
        return self.git.try_text("symbolic-ref", "--quiet", "HEAD")

    def refs(self) -> list[Ref]:
        listing = self.git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        return [Ref(*line.split(" ")) for line in listing.split("\n") if line]

    def stashes(self) -> list[Stash]:
        """The stashes, newest first."""
        options = ("--walk-reflogs", "--no-show-signature", "--date=raw", "--format=%H %cn <%ce> %cd%x09%gs")
        listing = self.git.try_text("log", *options, "refs/stash", "--") or ""
        return [Stash(*line.split(" ", 1)) for line in listing.split("\n") if line]

    def submodules(self) -> list[Path]:
        """The paths of the submodules in the index, initialised or not."""
        listing = self.git.text("ls-files", "--stage", "-z")
        return [self.root / name for name in re.findall(f"\0{GITLINK} [^\t]+\t([^\0]+)", f"\0{listing}")]

    def lfs_store(self) -> Path:
        """The folder in which git-lfs keeps the content of its files."""
        return as_path(dict(self.settings).get("lfs.storage") or "lfs", self.common) / "objects"

    def object_stores(self) -> list[Path]:
        """The repository's own `objects` folder, and then its alternates."""
        stores = [real_path(self.common / "objects")]
        for store in stores:
            for line in read_regular_text(store / "info" / "alternates").splitlines():
                other = real_path(store / line)
                if line and not line.startswith("#") and other not in stores and (other / "pack").is_dir():
                    stores.append(other)
        return stores
