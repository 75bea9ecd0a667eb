"""The folders that trials start from. Each is copied once, so that the dataset's own stay untouched."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from murmur.errors import MurError, io_error
from murmur.evaluation.arms import private_paths
from murmur.evaluation.dataset import Case
from murmur.evaluation.planning import Evaluation
from murmur.locations import PROJECT_FOLDER, STARTS_FOLDER
from murmur.session.digests import value_digest
from murmur.threads import in_thread
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.copies.tree import TreeCopier
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.trees import remove_tree


class StartFolders:
    """Makes each case's workdir when it is first needed. Every trial works in a private copy of that."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._root = evaluation.folder / STARTS_FOLDER
        self._copying = asyncio.Lock()
        self._private = [*private_paths(evaluation.arms, evaluation.dataset.path), evaluation.folder.resolve()]

    async def workdir(self, case: Case, stop: asyncio.Event) -> Path | None:
        """The copy of a case's start, which is empty if it has none. None if `stop` came first. Raises MurError."""
        folder = self._root / value_digest([str(case.start or case.id), case.start_digest])[:16]
        async with self._copying:
            if not folder.exists():
                await in_thread(partial(_copy, case.start, folder, self._private, stop.is_set))
        return None if stop.is_set() else folder

    def discard_abandoned_copies(self) -> None:
        """Removes the private copies of the trials that were running when the evaluation was killed."""
        for copy in PrivateCopy.unused():
            with suppress(OSError, MurError):
                if Path(copy.start().original).is_relative_to(self._root):
                    copy.discard()


def _copy(start: Path | None, folder: Path, private: Sequence[Path], is_stopped: Callable[[], bool]) -> None:
    unfinished = folder.with_suffix(".part")
    try:
        if unfinished.exists():
            remove_tree(unfinished)
        unfinished.mkdir(parents=True)
        if start:
            left_out = {PROJECT_FOLDER, *(str(path.relative_to(start)) for path in private if start in path.parents)}
            if not (start / DOT_GIT).is_dir():  # a worktree's would lead back to the user's repository
                left_out.add(DOT_GIT)
            copier = TreeCopier(start, unfinished, left_out)
            for path in (each.path for each in copier.copy()):
                if is_stopped():
                    return
                if path in left_out:
                    (os.rmdir if (unfinished / path).is_dir() else os.unlink)(unfinished / path)
            for path, reason in copier.unreadable.items():
                raise MurError("E-IO-003", f"cannot copy {start / path}: {reason}")
        unfinished.rename(folder)
    except OSError as error:
        raise io_error(error, f"copy {start}" if start else f"create {folder}") from None
