"""`mur changes A B`: how the files that two sessions left differ."""

import sys
import tempfile
from pathlib import Path

from murmur.errors import MurError, Notice
from murmur.progress import working
from murmur.workspace.copies.apply import update_work
from murmur.workspace.snapshots.comparison import between, chained
from murmur.workspace.snapshots.history import History, workdir_of
from murmur.workspace.snapshots.line_counts import count_lines
from murmur.workspace.snapshots.patch import patch
from murmur_cli.changes.descriptions import change_rows, patch_line_text, snapshot_caveats
from murmur_cli.changes.sessions import find_session, session_history
from murmur_cli.terminal import one_line, show_notice, write
from murmur_cli.wording import counted


def show_comparison(first: str, second: str, workdir: Path | None, *, as_patch: bool) -> None:
    """Prints the changes that turn what the first session left into what the second did."""
    traces = find_session(first, workdir), find_session(second, workdir)
    with session_history(traces[1], "changes") as history:  # refuses a session with no snapshot
        folder, second_id = history.workdir, history.session_id
    if workdir_of(traces[0].parent.resolve()) not in (None, folder):
        raise MurError("E-SNP-002", f"{first} and {second} worked in different folders", "name two of one folder")
    with tempfile.TemporaryFile() as buffer:
        with working(show_notice, "finding the changes"), session_history(traces[0], "changes") as one:
            update_work(one)
            other = History(one.store, folder, second_id)
            update_work(other)
            drift = one.drift_to(other)
            changes = between(one.changes(), chained(drift, other.changes()))
            notices = [*dict.fromkeys([*snapshot_caveats(one), *snapshot_caveats(other)])]
            if as_patch:
                buffer.writelines(patch(one.store, changes))
            else:
                lines = count_lines(one.store, changes)
        if as_patch:
            buffer.seek(0)
            write(patch_line_text(line) if sys.stdout.isatty() else line for line in buffer)
        elif changes:
            size = f"{counted(len(changes), 'change')}, +{lines.added:,} -{lines.removed:,} lines"
            title = f"From what {one.session_id[-8:]} left to what {second_id[-8:]} left: {size}"
            write(f"{one_line(line)}\n" for line in (title, *change_rows(changes)))
        else:
            write([f"{one.session_id[-8:]} and {second_id[-8:]} left the same files\n"])
    if any(not change.is_folder for change in drift):
        notices.append(Notice("note", "the two began from different files, and this includes those differences"))
    for notice in notices:
        show_notice(notice)
