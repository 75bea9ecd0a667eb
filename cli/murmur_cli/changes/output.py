"""Prints a session's changes, and what became of an apply or an undo."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from murmur.errors import MurError, Notice
from murmur.file_names import display_path
from murmur.progress import working
from murmur.trace.events import Commits, SessionStart
from murmur.trace.reader import read_events
from murmur.workspace.copies.apply import apply_work, remove_if_spent, update_work
from murmur.workspace.copies.collect import IGNORED
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.git.checkout import recover_commits
from murmur.workspace.snapshots.history import History, workdir_of
from murmur.workspace.snapshots.patch import is_in_git, patch
from murmur.workspace.snapshots.snapshot import Change, FileEntry
from murmur.workspace.snapshots.triggers import execution_risk
from murmur.workspace.snapshots.undo import NotAppliedError, Reversal, undo
from murmur_cli.changes.descriptions import (
    change_name,
    change_rows,
    patch_line_text,
    snapshot_caveats,
    without_git_contents,
)
from murmur_cli.changes.sessions import earlier_session_hint, find_session, session_history
from murmur_cli.terminal import one_line, show_notice, write
from murmur_cli.wording import counted, session_arguments

_LEFT_OUT = "Snapshots leave out what git ignored at the start, repositories' .git, records, hidden files and volumes."

# Each command prints only after it has released the snapshot store: a pager must not hold up the next session.


def show_changes(session: str | None, workdir: Path | None) -> None:
    trace = find_session(session, workdir)
    with working(show_notice, "finding the changes"), session_history(trace, "changes") as history:
        update_work(history)
        changes = history.changes()
        stored = [change for change in changes if change.is_kept]
        lines = [f"{history.session_id} made {counted(len(stored), 'change')} in {_place(history)}"]
        lines += change_rows(stored)
        lines += _section("Ignored or unreadable, so not undone:", change_rows([c for c in changes if not c.is_kept]))
        lines += _left_in_copy(history)
        lines += _section("Tools run these on their own. Read them first:", [*_triggers(history, changes)])
        caveats = [*snapshot_caveats(history)]
    copy = PrivateCopy.of(history.workdir, history.session_id)
    lines += ["", f"The copy is {copy.files}"] if copy.is_complete else [] if history.record.copy else ["", _LEFT_OUT]
    write(f"{one_line(line)}\n" for line in lines)
    for caveat in caveats:
        show_notice(caveat)
    if not stored and (earlier := earlier_session_hint(trace, "changes")):
        show_notice(Notice("note", earlier))


def show_patch(session: str | None, workdir: Path | None) -> None:
    with tempfile.TemporaryFile() as buffer:
        trace = find_session(session, workdir)
        with working(show_notice, "finding the changes"), session_history(trace, "changes --patch") as history:
            update_work(history)
            changes = history.changes()
            buffer.writelines(patch(history.store, changes))
            notices = [*snapshot_caveats(history)]
            if triggers := [*_triggers(history, changes)]:
                notices.append(Notice("warning", "\n".join(["tools run these on their own:", *triggers])))
        buffer.seek(0)
        is_terminal = sys.stdout.isatty()
        write(patch_line_text(line) if is_terminal else line for line in buffer)
    for notice in notices:
        show_notice(notice)


def apply_changes(session: str | None, workdir: Path | None, *, with_ignored: bool, force: bool) -> None:
    trace = find_session(session, workdir)
    if session is None and (number := _attempt_number(trace)):  # the newest is seldom the best
        problem = f"the newest session is attempt {number} at a task, and may not be the one that you want"
        raise MurError("E-SNP-002", problem, "name the attempt, as in the `mur apply` line under their table")
    if folder := workdir_of(trace.parent.resolve()):
        recover_commits(folder, show_notice)  # a killed session's filtered files are mended with them
    with session_history(trace, "apply") as history:
        had_copy = bool(history.record.copy)
    if not had_copy:
        problem = f"{history.session_id} worked in the folder itself, so there is nothing to apply"
        raise MurError("E-SNP-002", problem, earlier_session_hint(trace, "apply") or "--copy gives one a copy")
    with working(show_notice, "applying the changes"), session_history(trace, "apply") as history:
        if not force and not history.is_applied:
            _refuse_second_attempt(history, trace)
        plan = apply_work(history, with_ignored=with_ignored, force=force)
        remove_if_spent(history)
        lines = [f"Nothing to apply for {history.session_id}"]
        if plan.steps:
            back = f"`mur undo {session_arguments(history.workdir, history.session_id)}` takes them back"
            lines = [
                f"Applied {counted(len(plan.steps), 'change')} to {history.workdir}. {back}.",
                *change_rows(plan.steps),
            ]
        lines += _left_in_place(plan) + _left_in_copy(history)
        lines += _section("Tools run these on their own. Read them first:", [*_triggers(history, plan.steps)])
    write(f"{one_line(line)}\n" for line in lines)
    if not plan.steps and not _attempt_number(trace) and (earlier := earlier_session_hint(trace, "apply")):
        show_notice(Notice("note", earlier))
    if plan.steps and (branches := _branches(trace)):
        hint = "if you have made no commit since, `git reset` with that name puts your branch at the agent's last"
        show_notice(Notice("note", f"only files were applied: the agent's commits are on {branches}", hint))


def undo_changes(session: str | None, workdir: Path | None, *, redo: bool, force: bool) -> None:
    trace = find_session(session, workdir)
    try:
        with working(show_notice, "putting the files back"), session_history(trace, "undo") as history:
            if redo and not force and history.is_undone:
                _refuse_second_attempt(history, trace)
            plan = undo(history, redo=redo, force=force)
            lost = [] if redo or not history.record.after else [c for c in history.changes() if not c.is_kept]
    except NotAppliedError as error:
        if session is None and not redo:  # as after applying an attempt that is not the newest
            error.hint = earlier_session_hint(trace, "undo") or error.hint
        raise
    which, verb = session_arguments(history.workdir, history.session_id), "redo" if redo else "undo"
    lines = [f"Nothing to {verb} for {history.session_id}"]
    if plan.steps:
        back = f"mur undo {which}" if redo else f"mur undo --redo {which}"
        lines = [
            f"The {verb} made {counted(len(plan.steps), 'change')}. `{back}` reverses it.",
            *change_rows(plan.steps),
        ]
    lines += _left_in_place(plan)
    lines += _section("Ignored or unreadable, so still as the session left them:", change_rows(lost))
    write(f"{one_line(line)}\n" for line in lines)
    if redo:
        return
    if not plan.steps and (earlier := earlier_session_hint(trace, "undo")):
        show_notice(Notice("note", earlier))
    if plan.steps and (branches := _branches(trace)):
        hint = "if you have taken them, your branch still has them, and `git status` now shows their reverse"
        show_notice(Notice("note", f"only files were put back: the agent's commits stay on {branches}", hint))


def _place(history: History) -> str:
    """Where a session's changes were made, and what has become of them."""
    if not history.record.copy:
        return f"{history.workdir}{', since undone' if history.is_undone else ''}"
    state = "not applied" if history.awaits_apply else "since undone" if history.is_undone else "applied"
    if history.is_partly_applied:
        state = "only partly applied: `mur apply` finishes that, and `mur undo` takes it back"
    return f"a copy of {history.workdir}, {state}"


def _left_in_place(plan: Reversal) -> list[str]:
    return _section("Left in place:", [f"  {display_path(path)}: {why}" for path, why in sorted(plan.spared.items())])


def _left_in_copy(history: History) -> list[str]:
    left_out = sorted(history.left_out().items())
    ignored = [f"  {display_path(path)}" for path, why in left_out if why == IGNORED]
    refused = [f"  {display_path(path)}: {why}" for path, why in left_out if why != IGNORED]
    return _section("Caches, or ignored by git, so only `mur apply --ignored` brings them in:", ignored) + _section(
        "These stay in the copy:", refused
    )


def _refuse_second_attempt(history: History, trace: Path) -> None:
    """Raises MurError if this is an attempt, and the folder has the work of another that began with the same files."""
    if not _attempt_number(trace):
        return
    for other in history.applied_copies():
        number = _attempt_number(trace.parents[1] / other.session_id / trace.name)
        if number and not other.drift_to(history):
            undo_it = f"mur undo {session_arguments(history.workdir, other.session_id)}"
            hint = f"run `{undo_it}` first, or pass --force to put this one on top"
            raise MurError("E-SNP-002", f"your folder already has the work of attempt {number}", hint)


def _attempt_number(trace: Path) -> int | None:
    start = next(iter(read_events(trace)), None) if trace.exists() else None
    return start.attempt if isinstance(start, SessionStart) else None


def _branches(trace: Path) -> str:
    events = read_events(trace) if trace.exists() else ()
    return ", ".join(name for event in events if isinstance(event, Commits) for name in event.branches)


def _triggers(history: History, changes: Sequence[Change]) -> Iterator[str]:
    """A line for each changed file that a tool would run by itself."""

    def read(entry: FileEntry | None) -> bytes:
        return next(history.store.content(entry), b"") if entry else b""

    for change in without_git_contents(changes):
        is_only_a_container = change.is_folder and change.is_kept and not is_in_git(change.path)
        if change.new and not is_only_a_container and (why := execution_risk(change, read)):
            yield f"  {change_name(change)}: {why}"


def _section(title: str, rows: list[str]) -> list[str]:
    return ["", title, *rows] if rows else []
