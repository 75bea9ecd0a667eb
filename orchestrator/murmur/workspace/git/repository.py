"""A repository of the user's, read with git's plumbing."""

import re
from dataclasses import dataclass
from pathlib import Path

from murmur.workspace.git.config import Setting, parse_settings
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.gitfiles import DOT_GIT, common_folder, git_folder, named_in, read_plain, real

GITLINK = "160000"  # the mode of a submodule


@dataclass(frozen=True)
class Ref:
    name: str
    object_id: str
    target: str  # of a symbolic one


@dataclass(frozen=True)
class Stash:
    commit: str
    note: str  # who, when and what, as in a reflog


@dataclass(frozen=True)
class Repository:
    git: Git
    root: Path
    folder: Path  # of this working tree: its HEAD and its index
    common: Path
    object_format: str
    settings: tuple[Setting, ...]

    @classmethod
    def open(cls, git: Git, root: Path) -> "Repository":
        """Raises GitError, with a reason to show, unless `root` is the working tree that its `.git` says it is."""
        git, entry = git.at(root), root / DOT_GIT
        folder = real(git_folder(entry))
        object_format, _, top = git.text("rev-parse", "--show-object-format", "--show-toplevel").partition("\n")
        if object_format.startswith("-"):
            raise GitError("git is older than 2.25")
        if Path(top.removesuffix("\n")) != root:
            raise GitError(f"core.worktree puts the files of {entry} somewhere else")
        settings = tuple(parse_settings(git.text("config", "--list", "--null")))
        owner = named_in(folder / "gitdir")
        if folder != entry and "core.worktree" not in dict(settings) and not (owner and real(owner) == entry):
            # Or one line in a file would open any repository on this machine to the capsule.
            raise GitError(f"{entry} points to {folder}, which does not point back with core.worktree")
        return cls(git, root, folder, real(common_folder(folder)), object_format, settings)

    def head(self) -> str | None:
        """None before the first commit."""
        return self.git.ask("rev-parse", "--quiet", "--verify", "HEAD")

    def branch(self) -> str | None:
        """The full name of the ref. None if HEAD is detached."""
        return self.git.ask("symbolic-ref", "--quiet", "HEAD")

    def refs(self) -> list[Ref]:
        listing = self.git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        return [Ref(*line.split(" ")) for line in listing.split("\n") if line]

    def stashes(self) -> list[Stash]:
        """The newest first."""
        options = ("--walk-reflogs", "--no-show-signature", "--date=raw", "--format=%H %cn <%ce> %cd%x09%gs")
        listing = self.git.ask("log", *options, "refs/stash", "--") or ""
        return [Stash(*line.split(" ", 1)) for line in listing.split("\n") if line]

    def submodules(self) -> list[Path]:
        """Those in the index, initialised or not."""
        listing = self.git.text("ls-files", "--stage", "-z")
        return [self.root / name for name in re.findall(f"\0{GITLINK} [^\t]+\t([^\0]+)", f"\0{listing}")]

    def object_stores(self) -> list[Path]:
        """Its own, then those that it borrows from."""
        stores = [real(self.common / "objects")]
        for store in stores:
            for line in read_plain(store / "info" / "alternates").splitlines():
                other = real(store / line)
                if line and not line.startswith("#") and other not in stores and (other / "pack").is_dir():
                    stores.append(other)
        return stores
