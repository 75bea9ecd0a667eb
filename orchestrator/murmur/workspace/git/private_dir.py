"""Private folders on the host's disk. One outlives a `mur` that is killed, so that the next can finish its work."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from murmur.disk import exclusively, replace_file
from murmur.locations import murmur_home
from murmur.workspace.gitfiles import read_plain
from murmur.workspace.trees import remove_tree

_TERMS_FILE = "terms.json"


class GitDirState(BaseModel, frozen=True):
    """How things stood when the session began. Paths are quoted as in a URL, since they need not be text."""

    version: Literal[1] = 1
    workdir: str
    root: str
    head: str | None
    known: list[str]  # what the refs and the stashes pointed to
    entries: list[str]
    comes_back: bool  # a replay's commits do not


class PrivateGitDir:
    """Locked for as long as a process has it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held = contextlib.ExitStack()
        self._held.enter_context(exclusively(folder, wait=False))

    @classmethod
    def begin(cls, session_id: str, terms: GitDirState) -> "PrivateGitDir":
        _loans().mkdir(parents=True, exist_ok=True, mode=0o700)
        with exclusively(_loans()):
            _sweep()
            (_loans() / session_id).mkdir()
            loan = cls(_loans() / session_id)
        try:
            replace_file(loan.folder / _TERMS_FILE, terms.model_dump_json().encode())
        except OSError:
            loan.close()
            raise
        return loan

    @classmethod
    def abandoned(cls) -> Iterator[tuple["PrivateGitDir", GitDirState]]:
        for file in sorted(_loans().glob(f"*/{_TERMS_FILE}")):
            try:
                terms, loan = GitDirState.model_validate_json(read_plain(file)), cls(file.parent)
            except (OSError, ValidationError):
                continue  # in use, or of another version
            with contextlib.closing(loan):
                if file.exists():  # its owner may have ended it in between
                    yield loan, terms

    @property
    def session_id(self) -> str:
        return self.folder.name

    def private(self, index: int = 0) -> Path:
        """The first is the agent's to write."""
        return self.folder / str(index)

    def end(self) -> None:
        (self.folder / _TERMS_FILE).unlink(missing_ok=True)
        with contextlib.suppress(OSError, RecursionError):
            remove_tree(self.folder)

    def close(self) -> None:
        self._held.close()


def _sweep() -> None:
    """Removes each that has no terms and no owner: a kill or a full disk came as it began or ended."""
    for folder in _loans().glob("ses_*"):
        terms = folder / _TERMS_FILE
        with contextlib.suppress(OSError):
            if not terms.exists():
                with contextlib.closing(PrivateGitDir(folder)) as loan:
                    if not terms.exists():  # its owner may have written them, and died, in between
                        loan.end()


def _loans() -> Path:
    return murmur_home().resolve() / "git"
