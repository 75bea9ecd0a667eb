"""What is printed when a session ends: the denied connections, and the changes in the user's folder."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from murmur.errors import Notice
from murmur_cli.terminal import show_notice
from murmur_cli.wording import counted

if TYPE_CHECKING:
    from murmur.workspace.workspace import Workspace


def show_exit_summary(workspace: "Workspace") -> None:
    """Prints what a session has left in the user's folder, and how to review or undo it."""
    for notice in workspace.exit_notices:
        show_notice(notice)
    if changes := workspace.changes:
        which = address(workspace.layout.workdir, workspace.layout.session_id)
        see = f"review with `mur changes {which}`, or go back with `mur undo {which}`"
        show_notice(Notice("note", f"the session made {counted(changes, 'change')}: {see}"))


def address(workdir: Path, session_id: str) -> str:
    """The arguments that name this session, from the current folder."""
    try:
        is_here = workdir.samefile(".")
    except OSError:
        is_here = False
    return shlex.join([session_id[-8:], *([] if is_here else ["--workdir", str(workdir)])])
