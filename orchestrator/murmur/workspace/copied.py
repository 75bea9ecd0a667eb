"""A workspace that is a copy, so that a session cannot change the user's files."""

import os
import shutil
import stat
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from murmur.engines.contract import Bind, Mount
from murmur.errors import MurError
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.workspace.in_place import GitWorkspace
from murmur.workspace.layout import WORKSPACE
from murmur.workspace.snapshots.history import rewind_git, unpack_first


class CopiedWorkspace(GitWorkspace):
    """A workspace in a temporary copy of the user's folder and volumes. Every other mount becomes read-only."""

    keeps_changes = False

    def _redirect(self, mounts: list[Mount], held: ExitStack) -> list[Mount]:
        """Makes the copy and points the mounts at it, so that it is protected just as the original would be."""
        if self.layout.has_user_folder:
            temporary = tempfile.TemporaryDirectory(prefix="murmur-copy-", ignore_cleanup_errors=True)
            self._mounted_workdir = Path(held.enter_context(temporary)).resolve() / "workdir"
            try:
                if self._source.snapshot_of:
                    self._unpack(self._source.snapshot_of, mounts)
                else:
                    self._copy(".")
            except OSError as error:
                reason = error.args[0][0][2] if isinstance(error, shutil.Error) else error
                raise MurError("E-IO-003", f"cannot copy {self.layout.workdir}: {reason}") from None
        return [self._redirected(mount) if isinstance(mount, Bind) else mount for mount in mounts]

    def _unpack(self, session: Path, mounts: list[Mount]) -> None:
        """Builds the copy from a session's first snapshot.

        A path that the snapshot lists but does not store, such as an ignored folder of packages, is copied as it is
        now.
        """
        self._mounted_workdir.mkdir()
        self._copy(".git")
        rewind_git(session, self._mounted_workdir / ".git")
        for name in unpack_first(session, self._mounted_workdir):
            self._copy(name)
        for mount in mounts:
            path = (
                self._mounted_workdir / mount.target.relative_to(WORKSPACE)
                if WORKSPACE in mount.target.parents
                else None
            )
            if path and os.path.realpath(path) != str(path):  # a mount would follow it, out of the copy
                message = f"{mount.target} must be protected, but in the snapshot it is behind a symbolic link"
                raise MurError("E-CAP-002", message, "replay with the manifest that the session had")

    def _copy(self, name: str) -> None:
        source, copy = self.layout.workdir / name, self._mounted_workdir / name
        if os.path.realpath(source.parent) != str(source.parent) or not os.path.lexists(source):
            return
        if stat.S_ISDIR(source.lstat().st_mode):
            shutil.copytree(source, copy, symlinks=True, ignore=self._names_to_skip)
        elif not self._names_to_skip(str(source.parent), [source.name]):
            shutil.copy2(source, copy, follow_symlinks=False)

    def _redirected(self, bind: Bind) -> Bind:
        if bind.source.is_relative_to(self.layout.folder):
            return bind
        if bind.source.is_relative_to(self.layout.workdir):
            copy = self._mounted_workdir / bind.source.relative_to(self.layout.workdir)
            if copy.exists() and copy.resolve() == copy:
                return replace(bind, source=copy)
        return replace(bind, writable=False)

    def _names_to_skip(self, folder: str, names: list[str]) -> list[str]:
        """The names not to copy: records, which are hidden anyway; pipes and sockets, which cannot be; and the copy."""
        if Path(folder) in (self.layout.workdir / PROJECT_FOLDER, self.layout.workdir / SESSIONS_FOLDER):
            return names
        copyable = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        return [
            path.name
            for path in (Path(folder, name) for name in names)
            if path == self._mounted_workdir.parent or stat.S_IFMT(path.lstat().st_mode) not in copyable
        ]
