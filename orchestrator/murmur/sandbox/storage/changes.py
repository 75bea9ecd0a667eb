"""Writes the changes that a keeper reports to the host's folders.

They are untrusted. They can do no more than the sandbox could through a bind mount, and set no setuid bit.
"""

import errno
import os
from collections.abc import Collection, Container
from contextlib import suppress

from murmur.errors import MurError
from murmur.file_names import folded, lineage
from murmur.sandbox.file_records import Record
from murmur.sandbox.storage.plan import is_within
from murmur_sandbox.programs.files import DATA, ENTRY_BYTES, ERROR, FILE, FOLDER, LINK, SKIPPED
from murmur_sandbox.programs.storage import GROWTH, REMOVED
from murmur_sandbox.programs.tree import Tree

MAX_NAMES = 2_000_000  # removed or left behind, which are held in memory
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE)


class ChangeWriter:
    """Takes the records of one answer to CHANGES. Call `finish` if it came whole, and `close` in any case.

    It writes only at and below the `writable` names, and never to the `fixed` ones, however they are spelled. It
    leaves the `newer` ones too, which the host has written meanwhile.
    """

    def __init__(
        self, tree: Tree, writable: Collection[str], fixed: Collection[str], newer: Container[str], room: int
    ) -> None:
        self.growth = 0
        self.left_behind: dict[str, str] = {}  # why, by name
        self.failure: OSError | None = None  # of the host's disk. Nothing is written after one
        self._tree = tree
        self._writable, self._fixed = writable, {*map(folded, fixed)}
        self._folders = {folded(each) for name in (*writable, *fixed) for each in lineage(name)}
        self._newer, self._room = newer, room
        self._prepaid = 0  # how much more of a file's data has been counted with its entry
        self._removed: list[str] = []
        self._writing = ""
        self._listed: dict[str, set[bytes]] = {}

    def add(self, record: Record) -> None:
        """Raises MurError if the keeper sends more than it was asked for, or what makes no sense."""
        self._count(record)
        if self.failure:
            return
        if record.tag == ERROR and record.name == self._writing:
            self._tree.abandon()
        try:
            if record.tag == DATA:
                self._tree.append(record.detail)
                return
            self._tree.finish()
        except OSError as error:
            self._fail(self._writing, error)
        if record.tag != DATA and not self.failure:
            try:
                self._begin(record)
            except OSError as error:
                self._fail(record.name, error)
            except ValueError:
                raise _violation("a malformed record") from None

    def finish(self) -> None:
        """Removals come last, so that a transfer which is cut short cannot lose a file that was renamed."""
        try:
            self._tree.finish()
        except OSError as error:
            self._fail(self._writing, error)
        if not self.failure:
            self._remove()

    def close(self) -> None:
        self._tree.close()

    def _count(self, record: Record) -> None:
        if record.tag in (FOLDER, FILE, LINK):
            self._room -= ENTRY_BYTES
            self._prepaid = ENTRY_BYTES
        elif record.tag == DATA:
            self._room -= max(0, len(record.detail) - self._prepaid)
            self._prepaid = max(0, self._prepaid - len(record.detail))
        if self._room < 0 or len(self._removed) + len(self.left_behind) > MAX_NAMES:
            raise _violation("more files than the limit")

    def _begin(self, record: Record) -> None:
        tag, name, self._writing = record.tag, record.name, ""
        if tag == GROWTH:
            self.growth = int(record.detail)
        elif tag not in (FOLDER, FILE, LINK, REMOVED, SKIPPED, ERROR) or not record.is_below_root:
            raise ValueError(tag)
        elif name in self._newer or not self._may_change(name, is_folder=tag == FOLDER):
            return
        elif tag == REMOVED:
            self._removed.append(name)
        elif tag == SKIPPED:
            self.left_behind[name] = "over the size limit"
        elif tag == ERROR:
            if (error := record.as_error("")).errno != errno.ENOENT:
                raise OSError(errno.EINVAL, error.strerror)
        else:
            if self._is_taken(name, is_folder=tag == FOLDER):
                self._remove()
            if self._collides(name):
                raise OSError(errno.EEXIST, "This disk takes it for another file's name")
            self._writing = name
            self._tree.write(tag, os.fsencode(name), record.detail)

    def _may_change(self, name: str, *, is_folder: bool) -> bool:
        key = folded(name)
        return (
            is_within(name, self._writable)
            and not is_within(key, self._fixed)
            and (is_folder or key not in self._folders)
        )

    def _is_taken(self, name: str, *, is_folder: bool) -> bool:
        """Whether what is still to be removed may be in the way of a new entry."""
        if not self._removed:
            return False
        with suppress(OSError):
            return self._collides(name) or (not is_folder and bool(self._tree.names_in(os.fsencode(name))))
        return False

    def _collides(self, name: str) -> bool:
        """Whether a name, or a folder above it, leads to an entry that is spelled otherwise."""
        for each in lineage(name)[1:]:
            above, _, leaf = each.rpartition("/")
            if os.fsencode(leaf) in self._listed.get(above, ()):
                continue
            try:
                self._tree.status(os.fsencode(each))
                self._listed[above] = set(self._tree.names_in(os.fsencode(above)))
            except OSError:
                return False
            if os.fsencode(leaf) not in self._listed[above]:
                return True
        return False

    def _remove(self) -> None:
        removed, self._removed = self._removed, []
        for name in removed:
            with suppress(OSError):  # it is gone, or is a folder that holds what the sandbox never had
                if not self._collides(name):
                    self._tree.remove(os.fsencode(name))
        self._listed.clear()

    def _fail(self, name: str, error: OSError) -> None:
        self._tree.abandon()
        if error.errno in _DISK_ERRORS:
            self.failure = error
        self.left_behind[name] = (error.strerror or str(error)).lower()


def _violation(what: str) -> MurError:
    return MurError("E-RUN-001", f"the sandbox broke the protocol: it sent {what}")
