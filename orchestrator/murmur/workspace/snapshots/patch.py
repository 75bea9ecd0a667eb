"""Renders changes as a patch for `git apply`. That format has no empty folders, no pipes and only one bit of a mode."""

import base64
import hashlib
import io
import stat
import string
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from murmur.file_names import git_quoted
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.snapshots.line_diff import hunks
from murmur.workspace.snapshots.snapshot import Change, FileEntry, kept
from murmur.workspace.snapshots.store import Store

MAX_TEXT_BYTES = 4 << 20  # the lines of more take too much memory to compare

_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()  # of a line of a binary patch


class _Blob(NamedTuple):
    mode: int
    data: bytes


def patch(store: Store, changes: Iterable[Change]) -> Iterator[bytes]:
    """Yields the patch for these changes, but for those inside a `.git` and those whose content is not stored."""
    for path, old, new in changes:
        if is_in_git(path) or any(side and not kept(side) for side in (old, new)):
            continue
        was, now = _blob(store, old), _blob(store, new)
        if was and now and stat.S_IFMT(was.mode) != stat.S_IFMT(now.mode):
            yield from _file(path, was, None)
            yield from _file(path, None, now)
        elif was != now:
            yield from _file(path, was, now)


def is_in_git(path: str) -> bool:
    return DOT_GIT in path.lower().split("/")


def _blob(store: Store, entry: FileEntry | None) -> _Blob | None:
    if entry and stat.S_ISLNK(entry.mode):
        return _Blob(stat.S_IFLNK, b"".join(store.content(entry)))
    if entry and stat.S_ISREG(entry.mode):
        return _Blob(0o100755 if entry.mode & stat.S_IXUSR else 0o100644, b"".join(store.content(entry)))
    return None


def _file(path: str, old: _Blob | None, new: _Blob | None) -> Iterator[bytes]:
    a, b = git_quoted(f"a/{path}"), git_quoted(f"b/{path}")
    yield b"diff --git %s %s\n" % (a, b)
    if old and new and old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    elif old and not new:
        yield b"deleted file mode %o\n" % old.mode
    elif new and not old:
        yield b"new file mode %o\n" % new.mode
    was, now = old.data if old else b"", new.data if new else b""
    if was == now:
        return
    unchanged_mode = b" %o" % old.mode if old and new and old.mode == new.mode else b""
    yield b"index %s..%s%s\n" % (_id(old), _id(new), unchanged_mode)
    if any(b"\0" in data or len(data) > MAX_TEXT_BYTES for data in (was, now)):
        yield from (b"GIT binary patch\n", *_literal(now), *_literal(was))
        return
    yield b"--- %s\n+++ %s\n" % (a if old else b"/dev/null", b if new else b"/dev/null")
    for line in hunks(io.BytesIO(was).readlines(), io.BytesIO(now).readlines()):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _id(blob: _Blob | None) -> bytes:
    if not blob:
        return b"0" * 40
    return hashlib.sha1(b"blob %d\0%s" % (len(blob.data), blob.data), usedforsecurity=False).hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), len(_LENGTHS)):
        piece = packed[start : start + len(_LENGTHS)]
        yield b"%c%s\n" % (_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"
