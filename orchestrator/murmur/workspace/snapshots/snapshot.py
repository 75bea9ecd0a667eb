"""The values that are stored. They are tuples, which are JSON as they stand, and cheap by the ten thousand.

A path is relative to the workdir. A folder's `prefix` is its path and a slash, or nothing for the workdir.
"""

import stat
from typing import Any, NamedTuple

ITSELF = "."  # the workdir's own entry, in its own listing


class FileEntry(NamedTuple):
    """A file, folder, link or pipe."""

    mode: int  # its type too
    inode: int
    version: tuple[int, ...]  # size, mtime and ctime; a folder has none
    owner: tuple[int, int]
    content: tuple[str, ...] | None  # the digests of its pieces. None if it is left out

    @classmethod
    def from_json(cls, value: Any) -> "FileEntry":
        mode, inode, version, owner, content = value
        return cls(mode, inode, tuple(version), tuple(owner), None if content is None else tuple(content))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


Listing = dict[str, FileEntry]


class RuleFile(NamedTuple):
    """A `.gitignore`, or the like."""

    base: str  # the absolute path, with its last slash, that the patterns start from
    text: str


Rules = tuple[RuleFile, ...]  # the last has the first word


class Folder(NamedTuple):
    """A listing's digest, and what lets the next snapshot use it unread. In the names, a folder's ends in a slash."""

    listing: str
    entries_key: str
    names_key: str
    matched: list[str]  # by the rules
    ignored: list[str]  # those that no exception has brought back


class Snapshot(NamedTuple):
    taken_at: int  # Unix nanoseconds, when it was begun
    folders: dict[str, Folder]  # by prefix
    rules: dict[str, Rules]  # by the prefix from which they hold
    excluded: list[str]  # paths that are not even listed

    @classmethod
    def from_json(cls, value: Any) -> "Snapshot":
        taken_at, folders, rules, excluded = value
        return cls(
            taken_at,
            {prefix: Folder(*folder) for prefix, folder in folders.items()},
            {prefix: tuple(RuleFile(*each) for each in files) for prefix, files in rules.items()},
            excluded,
        )


class Change(NamedTuple):
    path: str
    old: FileEntry | None
    new: FileEntry | None

    @classmethod
    def from_json(cls, value: Any) -> "Change":
        path, old, new = value
        return cls(path, old and FileEntry.from_json(old), new and FileEntry.from_json(new))

    @property
    def is_kept(self) -> bool:
        """Whether the snapshots hold either side of it."""
        return bool(kept(self.old) or kept(self.new))

    @property
    def is_folder(self) -> bool:
        return all(entry.is_folder for entry in (self.old, self.new) if entry)


def kept(entry: FileEntry | None) -> FileEntry | None:
    return entry if entry and entry.content is not None else None


def alike(one: FileEntry | None, other: FileEntry | None) -> bool:
    """In type, mode and bytes. What is left out counts as absent."""
    one, other = kept(one), kept(other)
    return (one.mode, one.content) == (other.mode, other.content) if one and other else one is other
