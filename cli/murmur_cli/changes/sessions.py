"""Finds the session that `mur changes`, `apply` or `undo` is about, and its snapshots."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from murmur.errors import MurError
from murmur.trace.addresses import resolve_address
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.snapshots.history import History, earlier_change, open_history, traces_with_snapshots, workdir_of
from murmur_cli.wording import session_arguments


def find_session(session: str | None, workdir: Path | None) -> Path:
    """The trace of the session that is meant. It may be gone, since the snapshots are kept outside the workdir."""
    return resolve_address(session, workdir, also=traces_with_snapshots(Path(os.path.realpath(workdir or os.curdir))))


def session_history(trace: Path, command: str) -> AbstractContextManager[History]:
    folder = trace.parent.resolve()
    if not (workdir := workdir_of(folder)):
        hint = "one is taken of each --workdir, except in a replay, and is found by that folder's path"
        hint = earlier_session_hint(trace, command) or hint
        for copy in PrivateCopy.all_for(folder.name)[:1]:
            hint = f"it worked on {copy.start().original}: move the folder back, or take the files from {copy.files}"
        raise MurError("E-SNP-001", f"there is no snapshot of {folder.name}", hint)
    return open_history(workdir, folder.name)


def earlier_session_hint(trace: Path, command: str) -> str | None:
    """A hint that names an earlier session which changed files, if there is one.

    The latest session is often not the one meant: it is a replay, a look around, or undone already.
    """
    folder = trace.parent.resolve()
    earlier = earlier_change(folder, unapplied=command == "apply")
    return (
        earlier and f"an earlier session changed files: `mur {command} {session_arguments(folder.parents[1], earlier)}`"
    )
