"""Counts the files and lines of some changes, as `git diff --shortstat` would."""

import io
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from murmur.workspace.snapshots.line_diff import hunks
from murmur.workspace.snapshots.patch import MAX_TEXT_BYTES, is_in_git
from murmur.workspace.snapshots.snapshot import Change, FileEntry, kept
from murmur.workspace.snapshots.store import Store


class LineCounts(NamedTuple):
    """The size of some changes. A binary file counts as a file, and adds no lines."""

    files: int
    added: int
    removed: int


def count_lines(store: Store, changes: Iterable[Change]) -> LineCounts:
    files, marks = 0, Counter[bytes]()
    for change in changes:
        if change.is_kept and not change.is_folder and not is_in_git(change.path):
            files += 1
            old, new = _lines(store, change.old), _lines(store, change.new)
            if old is not None and new is not None:
                marks.update(line[:1] for line in hunks(old, new))
    return LineCounts(files, marks[b"+"], marks[b"-"])


def _lines(store: Store, entry: FileEntry | None) -> list[bytes] | None:
    """The lines of a file, or None if it is not text that can be compared."""
    if not entry or entry.is_folder:
        return []
    if not kept(entry) or entry.version[0] > MAX_TEXT_BYTES:
        return None
    data = b"".join(store.content(entry))
    return None if b"\0" in data else io.BytesIO(data).readlines()
