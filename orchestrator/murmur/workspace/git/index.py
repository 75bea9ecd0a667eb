"""Reads a git repository's files as data. Git itself would obey a `config` that a capsule may have written."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from murmur.workspace.git.files import DOT_GIT, common_folder, git_folder, read_regular_bytes

MAX_INDEX_BYTES = 1 << 30  # for all the parts of a split one
MAX_SEARCHES = 32

_COMPRESSED = b"DIRC\0\0\0\4"  # its paths are not written out


class GitIndex:
    """Tells which paths a repository tracks, and what it excludes, by reading its files without git."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self._searched: dict[bytes, bool] = {}
        self._own = git_folder(top / DOT_GIT)
        self._common = common_folder(self._own)

    @classmethod
    def around(cls, folder: Path) -> "GitIndex | None":
        """The nearest repository above `folder`, if there is one."""
        return next((cls(top) for top in folder.parents if os.path.lexists(top / DOT_GIT)), None)

    @property
    def excludes(self) -> bytes:
        return read_regular_bytes(self._common / "info" / "exclude")

    def tracks(self, path: str) -> bool:
        """Whether the absolute `path` is in the index.

        A path that ends in a slash is tracked if anything in that folder is, or if it is a submodule.
        """
        inside = os.fsencode(path.removeprefix(os.path.join(self.top, ""))).rstrip(b"/")
        return self._may_hold(inside.rpartition(b"/")[2]) and inside in self._tracked

    def _may_hold(self, name: bytes) -> bool:
        """Whether the index's bytes may contain this name.

        Most ignored names are nowhere in it, and a search costs a hundredth of parsing it.
        """
        if name not in self._searched and len(self._searched) < MAX_SEARCHES:
            self._searched[name] = any(
                index.startswith(_COMPRESSED) or name + b"/" in index or name + b"\0" in index
                for index in self._indexes
            )
        return self._searched.get(name, True)

    @cached_property
    def _indexes(self) -> list[bytes]:
        files = [self._own / "index"]
        with suppress(OSError, ValueError):
            files += self._own.glob("sharedindex.*")
        return [read_regular_bytes(file, limit=MAX_INDEX_BYTES // len(files)) for file in files]

    @cached_property
    def _tracked(self) -> set[bytes]:
        """The paths in the index, and every folder above them."""
        is_sha256 = re.search(rb"(?i)objectformat\s*=\s*sha256", read_regular_bytes(self._common / "config"))
        paths: set[bytes] = set()
        for index in self._indexes:
            with suppress(ValueError, IndexError, struct.error):
                paths.update(_paths_in(index, 32 if is_sha256 else 20))
        level = paths
        while level := {path.rpartition(b"/")[0] for path in level} - paths:
            paths |= level
        return paths


def _paths_in(index: bytes, digest_size: int) -> Iterator[bytes]:
    """Parses the paths out of an index file. See gitformat-index(5)."""
    if not index.startswith(b"DIRC"):
        return
    version, count = struct.unpack_from(">II", index, 4)
    start, path = 12, b""
    for _ in range(count):
        flags = start + 40 + digest_size
        name = flags + (4 if index[flags] & 0x40 else 2)
        if version < 4:
            end = index.index(0, name)
            path, start = index[name:end], start + ((end - start + 8) & ~7)
        else:  # each path is the one before, less some bytes and plus others
            dropped = index[name] & 0x7F
            while index[name] & 0x80 and dropped < len(path):
                name += 1
                dropped = (dropped + 1) << 7 | index[name] & 0x7F
            end = index.index(0, name + 1)
            path, start = path[: len(path) - dropped] + index[name + 1 : end], end + 1
        yield path
