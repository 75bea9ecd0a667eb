"""Makes the private git folder that a sandbox gets in place of the user's `.git`.

It has the user's refs and index, reads their objects, and has neither their config nor their hooks.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from murmur.engines.contract import Bind, Content, Mount
from murmur.links import link_steps, real_path
from murmur.workspace.git.config import Setting, as_path, object_format_settings, render_settings, safe_settings
from murmur.workspace.git.files import DOT_GIT, read_regular_text, user_config_path, write_git_file
from murmur.workspace.git.repository import Repository

SANDBOX_GIT_ROOT = PurePosixPath("/run/murmur/git")
STASH_LOG = "logs/refs/stash"
_WORKTREE_FILES = ("index", "sharedindex.*", "info/sparse-checkout", "MERGE_*", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_COMMON_FILES = ("shallow", "info/attributes")
_DEFAULT_IDENTITY = (("user.name", "mur"), ("user.email", "mur@localhost"))  # for a user who has set none
_FORCED_SETTINGS = (
    ("core.bare", "false"),
    ("core.logallrefupdates", "true"),
    # Owners and inodes may differ inside. If git compared them, it would hash every file again.
    ("core.checkstat", "minimal"),
    ("core.untrackedcache", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
)


def make_git_folder(folder: Path, repository: Repository, settings: Sequence[Setting] = ()) -> None:
    """Creates an empty git folder with the same object format as `repository`."""
    for name in ("objects/pack", "refs/heads", "refs/tags", "hooks"):
        (folder / name).mkdir(parents=True)
    write_git_file(folder / "HEAD", "ref: refs/heads/main\n")
    write_git_file(folder / "config", render_settings([*object_format_settings(repository.object_format), *settings]))


def make_private_folder(
    folder: Path, repository: Repository, masked: Sequence[PurePosixPath], added: Sequence[Setting] = ()
) -> None:
    """Creates a git folder with the repository's refs, index and safe settings, and the `added` ones.

    `masked` holds the paths, relative to the root, at which a mount masks the host's files. Git is told to overlook
    them.
    """
    settings = [*_DEFAULT_IDENTITY, *safe_settings(repository.settings), *_FORCED_SETTINGS]
    make_git_folder(folder, repository, settings)
    _write_refs(folder, repository)
    for source, patterns in ((repository.folder, _WORKTREE_FILES), (repository.common, _COMMON_FILES)):
        for file in (file for pattern in patterns for file in source.glob(pattern)):
            if file.is_file() and not file.is_symlink():
                copy = folder / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)  # by the index's own time, git knows which entries to doubt
    own = read_regular_text(real_path(repository.common / "info" / "exclude"))
    literal = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(path)) for path in masked)
    users = users_file(repository, "core.excludesfile", "ignore")
    write_git_file(folder / "info" / "exclude", "\n".join([users, own, *literal, ""]))
    if masked:
        objects = str(repository.common / "objects")
        git = repository.git.isolated(folder, GIT_WORK_TREE=str(repository.root), GIT_OBJECT_DIRECTORY=objects)
        if tracked := git.run("ls-files", "-z", "--", *map(str, masked)):
            git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=tracked)
    # Only now: these name programs, which the host's git must never run.
    write_git_file(folder / "config", read_regular_text(folder / "config") + render_settings(added))


def add_attributes(folder: Path, lines: Sequence[str]) -> None:
    """Gives a private git folder attributes that overrule all others."""
    if lines:
        file = folder / "info" / "attributes"
        write_git_file(file, "\n".join([read_regular_text(file), *lines, ""]))


def private_mounts(
    folder: Path, repository: Repository, root: PurePosixPath, stores: Sequence[Path], *, writable: bool
) -> Iterator[Mount]:
    """The mounts that put `folder` in place of the repository's `.git`, and let it read these object stores.

    `root` is its working tree in the sandbox.
    """
    place = SANDBOX_GIT_ROOT / folder.name
    targets = [place / f"objects-{index}" for index in range(len(stores))]
    write_git_file(folder / "objects" / "info" / "alternates", "".join(f"{target}\n" for target in targets))
    for store, target in zip(stores, targets, strict=True):
        yield Bind(target, store)
        if read_regular_text(store / "info" / "alternates"):  # its paths are the host's
            yield Content(target / "info" / "alternates")
    if (repository.root / DOT_GIT).is_dir():
        yield Bind(root / DOT_GIT, folder, writable)
    else:
        yield Bind(place / "folder", folder, writable)
        yield Content(root / DOT_GIT, f"gitdir: {place / 'folder'}\n".encode())


def _write_refs(folder: Path, repository: Repository) -> None:
    """Writes the refs as files, whichever way the user's git stores them: the image's git may be older."""
    refs, branch = repository.refs(), repository.branch()
    write_git_file(folder / "HEAD", f"ref: {branch}\n" if branch else f"{repository.head()}\n")
    write_git_file(folder / "packed-refs", "".join(f"{ref.object_id} {ref.name}\n" for ref in refs if not ref.target))
    for ref in refs:
        if ref.target:
            write_git_file(folder / ref.name, f"ref: {ref.target}\n")
    if stashes := repository.stashes()[::-1]:
        earlier = ["0" * len(stashes[0].commit), *(stash.commit for stash in stashes)]
        lines = (f"{old} {stash.commit} {stash.note}\n" for old, stash in zip(earlier, stashes, strict=False))
        write_git_file(folder / STASH_LOG, "".join(lines))


def users_file(repository: Repository, key: str, default_name: str) -> str:
    """The text of the user's global ignore or attributes file, whose path is the setting `key`.

    It is empty if the path leads through the working tree, where a session could have linked it to a secret.
    """
    named = dict(repository.settings).get(key)
    steps = list(link_steps(as_path(named, repository.root) if named else user_config_path(default_name)))
    return "" if any(step.is_relative_to(repository.root) for step in steps) else read_regular_text(steps[-1])
