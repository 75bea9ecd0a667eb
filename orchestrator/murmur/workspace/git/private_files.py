"""A git folder for a sandbox: the user's refs and index, over their objects, and without their config or hooks."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from murmur.engines.contract import Bind, Content, Mount
from murmur.workspace.git.config import Setting, as_path, format_settings, render_settings, shown_settings
from murmur.workspace.git.disk import write_plain
from murmur.workspace.git.repository import Repository
from murmur.workspace.gitfiles import DOT_GIT, read_plain, real, user_file
from murmur.workspace.protection import MAX_LINKS

INSIDE = PurePosixPath("/run/murmur/git")
STASH_LOG = "logs/refs/stash"

_OF_THE_TREE = ("index", "sharedindex.*", "info/sparse-checkout", "MERGE_*", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_OF_THE_REPOSITORY = ("shallow", "info/attributes")
_IDENTITY = (("user.name", "mur"), ("user.email", "mur@localhost"))  # for a user who has set none
_OURS = (
    ("core.bare", "false"),
    ("core.logallrefupdates", "true"),
    # Owners and inodes may differ inside. If git compared them, it would hash every file again.
    ("core.checkstat", "minimal"),
    ("core.untrackedcache", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
)


def make_git_folder(folder: Path, repository: Repository, settings: Sequence[Setting] = ()) -> None:
    """An empty one, which can hold the repository's kind of objects."""
    for name in ("objects/pack", "refs/heads", "refs/tags", "hooks"):
        (folder / name).mkdir(parents=True)
    write_plain(folder / "HEAD", "ref: refs/heads/main\n")
    write_plain(folder / "config", render_settings([*format_settings(repository.object_format), *settings]))


def make_private_folder(folder: Path, repository: Repository, covered: Sequence[PurePosixPath]) -> None:
    """`covered` holds the paths, from the root, where the sandbox sees a stand-in. Git is to overlook them."""
    make_git_folder(folder, repository, [*_IDENTITY, *shown_settings(repository.settings), *_OURS])
    _write_refs(folder, repository)
    for source, patterns in ((repository.folder, _OF_THE_TREE), (repository.common, _OF_THE_REPOSITORY)):
        for file in (file for pattern in patterns for file in source.glob(pattern)):
            if file.is_file() and not file.is_symlink():
                copy = folder / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)  # by the index's own time, git knows which entries to doubt
    own = read_plain(real(repository.common / "info" / "exclude"))
    literal = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(path)) for path in covered)
    write_plain(folder / "info" / "exclude", "\n".join([_users_excludes(repository), own, *literal, ""]))
    if covered:
        objects = str(repository.common / "objects")
        git = repository.git.apart(folder, GIT_WORK_TREE=str(repository.root), GIT_OBJECT_DIRECTORY=objects)
        if tracked := git.run("ls-files", "-z", "--", *map(str, covered)):
            git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=tracked)


def private_mounts(folder: Path, repository: Repository, root: PurePosixPath, *, writable: bool) -> Iterator[Mount]:
    """Puts `folder` in the place of the repository's `.git`. `root` is its working tree in the sandbox."""
    place, stores = INSIDE / folder.name, repository.object_stores()
    targets = [place / f"objects-{index}" for index in range(len(stores))]
    write_plain(folder / "objects" / "info" / "alternates", "".join(f"{target}\n" for target in targets))
    for store, target in zip(stores, targets, strict=True):
        yield Bind(target, store)
        if read_plain(store / "info" / "alternates"):  # its paths are the host's
            yield Content(target / "info" / "alternates")
    if (repository.root / DOT_GIT).is_dir():
        yield Bind(root / DOT_GIT, folder, writable)
    else:
        yield Bind(place / "folder", folder, writable)
        yield Content(root / DOT_GIT, f"gitdir: {place / 'folder'}\n".encode())


def _write_refs(folder: Path, repository: Repository) -> None:
    """As files, whichever way the user's git stores them: the image's git may be older."""
    refs, branch = repository.refs(), repository.branch()
    write_plain(folder / "HEAD", f"ref: {branch}\n" if branch else f"{repository.head()}\n")
    write_plain(folder / "packed-refs", "".join(f"{ref.object_id} {ref.name}\n" for ref in refs if not ref.target))
    for ref in refs:
        if ref.target:
            write_plain(folder / ref.name, f"ref: {ref.target}\n")
    if stashes := repository.stashes()[::-1]:
        earlier = ["0" * len(stashes[0].commit), *(stash.commit for stash in stashes)]
        lines = (f"{old} {stash.commit} {stash.note}\n" for old, stash in zip(earlier, stashes, strict=False))
        write_plain(folder / STASH_LOG, "".join(lines))


def _users_excludes(repository: Repository) -> str:
    """Nothing, if the way to it leads through the working tree: a session could have linked it to a secret."""
    named = dict(repository.settings).get("core.excludesfile")
    path = as_path(named, repository.root) if named else user_file("ignore")
    with contextlib.suppress(OSError):
        for _ in range(MAX_LINKS):
            if any(each.is_relative_to(repository.root) for each in (path, real(path.parent))):
                break
            if not path.is_symlink():
                return read_plain(path)
            path = path.parent / os.readlink(path)
    return ""
