"""Turns protected paths into mounts, and checks that those mounts stay in place."""

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from murmur.engines.contract import Bind, Blank, Content, Mount
from murmur.errors import MurError, io_error
from murmur.kept_links import KeptLinks
from murmur.links import steps
from murmur.placeholders import Placeholders
from murmur.workspace.protected_paths import ProtectedPath, ProtectionLevel

_HANDLE_FLAGS = getattr(os, "O_PATH", os.O_RDONLY | os.O_NONBLOCK) | os.O_NOFOLLOW


class Protection:
    """The mounts that protect paths in a session's views, which are the host folders bound into its sandbox.

    A path is protected in every view that would show it.
    """

    def __init__(self, workdir: Path, views: list[Bind]) -> None:
        self._views = views
        # With a scope, this session cannot write all of the workdir, but an earlier one may have.
        self._exposed = [workdir, *(view.source for view in views if view.writable)]
        self.hidden: list[Path] = []
        self._placeholders = Placeholders()
        self._links = KeptLinks()
        self._inodes: dict[Path, os.stat_result] = {}
        self._handles: list[int] = []

    @property
    def placeholders(self) -> list[Path]:
        """The empty folders that are there only to reserve a name."""
        return self._placeholders.own

    def is_exposed(self, path: Path) -> bool:
        """Whether this session's sandbox, or an earlier one, could have written to `path`."""
        return any(_is_within(path, each) for each in self._exposed)

    def refuse_link(self, path: Path) -> None:
        """Raises MurError if `path` is a symlink in a folder that a sandbox could have written to."""
        if path.is_symlink() and self.is_exposed(path.parent):
            message = f"{path} is a symbolic link, which the capsule could redirect"
            raise MurError("E-CAP-002", message, "put the file or folder itself there, or use another workdir")

    def mounts(self, protected: Iterable[ProtectedPath]) -> list[Mount]:
        """Returns the views and the mounts that protect these paths. Raises MurError if one cannot be protected."""
        strongest: dict[Path, ProtectedPath] = {}
        for each in protected:
            try:
                for step in self._resolve_and_pin(each):
                    if step.path not in strongest or step.level > strongest[step.path].level:
                        strongest[step.path] = step
            except OSError as error:
                raise io_error(error, f"protect {each.path}") from None
        self.hidden = [path for path, each in strongest.items() if each.level is ProtectionLevel.HIDDEN]
        mounts: dict[PurePosixPath, Mount] = {view.target: view for view in self._views}
        sources = [(view.source.parts, view) for view in self._views]
        for path in sorted(strongest):  # a folder before what is in it
            parts = path.parts
            views = [view for source, view in sources if parts[: len(source)] == source[: len(parts)]]  # above or below
            if any(view.writable and path == view.source for view in views):
                self._track_inode(path)
            for view in views:
                if mount := self._mount_for(strongest[path], view, mounts):
                    mounts[mount.target] = mount
                    self._track_inode(path)
        return list(mounts.values())

    def check(self) -> None:
        """Raises MurError if a path has lost its protection.

        When the host replaces a file, as editors do to save, the kernel drops the mount that covered it.
        """
        for path, first in self._inodes.items():  # a folder before what is in it
            try:
                status = path.lstat()
                intact = os.path.samestat(first, status)
                if intact and stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_IXUSR:
                    path.chmod(status.st_mode | stat.S_IRWXU)  # a command has locked us, and itself, out
            except OSError:
                intact = False
            if not intact:
                what = f"the empty folder that held the name {path}" if path in self._placeholders else path
                message = f"{what} was replaced or removed on the host, so the sandbox no longer protects it"
                raise MurError("E-CAP-003", message, "start the session again")
        self._links.check()

    def release(self) -> None:
        """Puts back the links and removes the placeholders. Call it only once the sandbox is gone."""
        self._links.release()
        self._inodes.clear()
        while self._handles:
            os.close(self._handles.pop())
        self._placeholders.release()

    def walk(self, path: Path) -> Iterator[Path]:
        """Resolves an absolute path, yielding each step. Raises MurError at a link that a sandbox could have made."""
        for step in steps(path):
            if os.path.islink(step):
                self.refuse_link(step)
            else:
                yield step

    def _resolve_and_pin(self, protected: ProtectedPath) -> Iterator[ProtectedPath]:
        """Finds the real path, and pins each folder on the way: renaming one would undo the rest."""
        if protected.is_link:
            if self.is_exposed(protected.path.parent):
                self._links.keep(protected.path)
                yield from self._resolve_and_pin(ProtectedPath(protected.path.parent, ProtectionLevel.PINNED))
            return
        path, pinned = Path("/"), []
        for path in self.walk(protected.path):
            if protected.reserved and self._sandbox_can_create(path):
                self._placeholders.hold(path)
            elif protected.reserved:
                self._placeholders.adopt(path)
            if not os.path.exists(path):
                return
            pinned.append(ProtectedPath(path, ProtectionLevel.PINNED))
        yield from pinned
        yield replace(protected, path=path)

    def _sandbox_can_create(self, path: Path) -> bool:
        writable = (view.source for view in self._views if view.writable)
        in_reach = any(_is_within(path, each) or _is_within(each, path) for each in writable)
        return in_reach and self.is_exposed(path.parent) and path.parent.is_dir()

    def _mount_for(self, protected: ProtectedPath, view: Bind, mounts: dict[PurePosixPath, Mount]) -> Mount | None:
        """The mount that protects a path in one view, or None if it needs none there."""
        path, level = protected.path, protected.level
        if _is_within(view.source, path):
            # No image build receives a hidden path, so a session's folder may lie in a build's context.
            is_input = level is ProtectionLevel.READ_ONLY and not any(
                _is_within(view.source, each) for each in self.hidden
            )
            if (is_input and view.writable) or (level is ProtectionLevel.HIDDEN and path == view.source):
                hint = (
                    "it is a record, a secret, or an input of the next launch: mount something narrower."
                    " If the Dockerfile copies it, copy less there, or pass --copy"
                )
                raise MurError("E-CAP-002", f"{path} must be protected, so it cannot be {view.target}", hint)
            return None
        if not _is_within(path, view.source):
            return None
        target = view.target / path.relative_to(view.source)
        above = next(mounts[parent] for parent in target.parents if parent in mounts)
        if not isinstance(above, Bind):
            return None
        if level is ProtectionLevel.HIDDEN:
            return Blank(target) if path.is_dir() else Content(target, protected.visible_content)
        return Bind(target, path, writable=level is ProtectionLevel.PINNED) if above.writable else None

    def _track_inode(self, path: Path) -> None:
        if path not in self._inodes:
            status = path.lstat()
            # Held open, or a new file could be given the same inode. Only O_PATH opens a pipe or a socket harmlessly.
            if hasattr(os, "O_PATH") or stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                self._handles.append(os.open(path, _HANDLE_FLAGS))
                status = os.fstat(self._handles[-1])
            self._inodes[path] = status


def _is_within(path: Path, folder: Path) -> bool:
    """A fast `Path.is_relative_to`. A launch calls it hundreds of times, and pathlib parses its argument each time."""
    return path.parts[: len(folder.parts)] == folder.parts
