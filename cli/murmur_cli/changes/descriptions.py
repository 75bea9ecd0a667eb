"""The words for a session's changes, which `mur changes` and `mur trace view` share."""

import stat
from collections.abc import Iterator, Sequence

from murmur.errors import Notice
from murmur.file_names import display_path
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.snapshots.history import History
from murmur.workspace.snapshots.snapshot import Change, FileEntry, kept
from murmur_cli.terminal import printable

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFIFO: "pipe"}


def without_git_contents(changes: Sequence[Change]) -> Iterator[Change]:
    """The changes, without those inside a `.git` that was added or removed, so that a repository is one line."""
    repositories = tuple(f"{change.path}/" for change in changes if change.path.rpartition("/")[2] == DOT_GIT)
    return (change for change in changes if not change.path.startswith(repositories))


def change_name(change: Change) -> str:
    return display_path(change.path + "/" * change.is_folder)


def change_verb(change: Change) -> str:
    return "changed" if change.old and change.new else "added" if change.new else "removed"


def change_detail(change: Change) -> str:
    old, new = change.old, change.new
    if not old or not new:
        return f" ({_kind(new)})" if new and _kind(new) not in ("file", "folder") else ""
    if _kind(old) != _kind(new):
        return f" ({_kind(old)} to {_kind(new)})"
    if old.mode != new.mode:
        return f" (mode {stat.S_IMODE(old.mode):o} to {stat.S_IMODE(new.mode):o})"
    return " (now too large, or unreadable)" if kept(old) and not kept(new) else ""


def _kind(entry: FileEntry) -> str:
    return _KINDS.get(stat.S_IFMT(entry.mode), "special file")


def patch_line_text(line: bytes) -> str:
    return printable(line.decode(errors="backslashreplace").replace("\r", "\\r"))


def snapshot_caveats(history: History) -> Iterator[Notice]:
    """Notices of why the changes may not be exactly this session's."""
    if history.is_running:
        yield Notice("note", "the session is still running")
    elif not history.record.after and not history.record.copy:
        yield Notice("warning", "there is no snapshot of the session's end, so this includes every later edit")
    if others := history.overlapping():
        yield Notice("warning", f"this may include the work of {', '.join(others)}, which ran at the same time")


def change_rows(changes: Sequence[Change]) -> list[str]:
    return [
        f"  {change_verb(change):<8} {change_name(change)}{change_detail(change)}"
        for change in without_git_contents(changes)
    ]
