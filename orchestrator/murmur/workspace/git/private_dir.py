"""The private git folder that a sandbox gets in place of the user's `.git`.

It has the user's refs and index, reads their objects, and has neither their config nor their hooks.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

from pydantic import BaseModel, ValidationError

from murmur.disk import lock_folder, replace_file
from murmur.engines.contract import Bind, Content, Mount
from murmur.links import link_steps, real_path
from murmur.locations import murmur_home
from murmur.workspace.git.config import Setting, as_path, object_format_settings, render_settings, safe_settings
from murmur.workspace.git.linked_objects import unlink_objects
from murmur.workspace.git.repository import Repository
from murmur.workspace.gitfiles import DOT_GIT, read_regular_text, user_config_path, write_git_file
from murmur.workspace.trees import remove_tree

SANDBOX_GIT_ROOT = PurePosixPath("/run/murmur/git")
STASH_LOG = "logs/refs/stash"

_STATE_FILE = "terms.json"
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


class FilterState(BaseModel, frozen=True):
    """The repository's filtered files when a session began. Paths and texts are quoted."""

    started_ns: int = 0
    writable: list[str] = []  # the host folders that the sandbox could write to
    attributes: dict[str, str] = {}  # the text of each `.gitattributes`
    staged: dict[str, str] = {}  # the blob of each filtered file in the index
    readable: list[str] = []  # the blobs whose content the sandbox was given


class GitDirState(BaseModel, frozen=True):
    """The state of the user's repository when a session began, which is needed to import its commits.

    It is stored as JSON under these field names. Paths are quoted as in a URL, since they need not be text.
    """

    version: Literal[1] = 1
    workdir: str
    root: str
    head: str | None
    known: list[str]  # what the refs and the stashes pointed to
    entries: list[str]  # each `.git`, and each bare repository, that was in the workdir
    comes_back: bool  # whether the commits are to be imported, which a replay's are not
    filters: FilterState = FilterState()


def quoted(name: Path | str) -> str:
    return quote(os.fsencode(name))


def unquoted(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


class PrivateGitDir:
    """The folder under `~/.murmur/git` that holds one session's private git folders.

    It is locked while a process has it open. It outlives a `mur` that is killed, so that the next can import its
    commits.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held = contextlib.ExitStack()
        self._held.enter_context(lock_folder(folder, wait=False))

    @classmethod
    def create(cls, session_id: str) -> "PrivateGitDir":
        """Creates one, which counts as incomplete until `save` is called."""
        _private_dirs_root().mkdir(parents=True, exist_ok=True, mode=0o700)
        with lock_folder(_private_dirs_root()):
            _remove_incomplete()
            (_private_dirs_root() / session_id).mkdir()
            return cls(_private_dirs_root() / session_id)

    @classmethod
    def abandoned(cls) -> Iterator[tuple["PrivateGitDir", GitDirState]]:
        """Yields each one that no process has locked, with its state. It is locked until the next is asked for."""
        for file in sorted(_private_dirs_root().glob(f"*/{_STATE_FILE}")):
            try:
                state, private_dir = GitDirState.model_validate_json(file.read_bytes()), cls(file.parent)
            except (OSError, ValidationError):
                continue  # in use, or of another version
            with contextlib.closing(private_dir):
                if file.exists():  # its owner may have removed it in between
                    yield private_dir, state

    @property
    def session_id(self) -> str:
        return self.folder.name

    @property
    def linked_objects(self) -> Path:
        """The object store that holds what the user's did when the session began."""
        return self.folder / "objects"

    def save(self, state: GitDirState) -> None:
        replace_file(self.folder / _STATE_FILE, state.model_dump_json().encode())

    def git_folder(self, index: int = 0) -> Path:
        """The git folder of one repository. Index 0 is the one that the agent may write to; the rest are dependents."""
        return self.folder / str(index)

    def remove(self) -> None:
        (self.folder / _STATE_FILE).unlink(missing_ok=True)
        with contextlib.suppress(OSError, RecursionError):
            unlink_objects(self.linked_objects)
            remove_tree(self.folder)

    def close(self) -> None:
        """Releases the lock, and leaves the folder on disk."""
        self._held.close()


def _remove_incomplete() -> None:
    """Removes each folder with no state file and no owner, as a kill or a full disk leaves one half made or removed."""
    for folder in _private_dirs_root().glob("ses_*"):
        state_file = folder / _STATE_FILE
        with contextlib.suppress(OSError):
            if not state_file.exists():
                with contextlib.closing(PrivateGitDir(folder)) as private_dir:
                    if not state_file.exists():  # its owner may have written it, and died, in between
                        private_dir.remove()


def _private_dirs_root() -> Path:
    return murmur_home().resolve() / "git"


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
