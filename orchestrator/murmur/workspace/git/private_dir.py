"""Where a session's private git folders are stored, with the state that the import of its commits needs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

from pydantic import BaseModel, ValidationError

from murmur.disk import lock_folder, replace_file
from murmur.locations import murmur_home
from murmur.workspace.git.linked_objects import unlink_objects
from murmur.workspace.trees import remove_tree

_STATE_FILE = "terms.json"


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
