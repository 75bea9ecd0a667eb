"""The workspace of a replay: a copy that is thrown away, so that it cannot change the user's files."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from murmur.engines.contract import Bind, Mount
from murmur.errors import MurError, io_error
from murmur.links import real_path
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.copies.tree import copy_tree
from murmur.workspace.layout import WORKSPACE
from murmur.workspace.snapshots.history import rewind_git, unpack_first
from murmur.workspace.user_folder import GitWorkspace


class ReplayWorkspace(GitWorkspace):
    """A workspace in a temporary copy of the user's folder and volumes. Every other mount becomes read-only."""

    keeps_changes = False

    def _redirect(self, mounts: list[Mount], held: ExitStack) -> list[Mount]:
        """Makes the copy and points the mounts at it, so that it is protected just as the original would be."""
        if self.layout.has_user_folder:
            place = PrivateCopy.temporary(self.layout.session_id)
            self._mounted_workdir = place.files
            try:
                place.create(held)
                held.callback(place.discard)
                if self._source.snapshot_of:
                    self._unpack(self._source.snapshot_of, mounts)
                else:
                    self._copy("")
            except OSError as error:
                raise io_error(error, f"copy {self.layout.workdir}") from None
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
            if path and real_path(path) != path:  # a mount would follow it, out of the copy
                message = f"{mount.target} must be protected, but in the snapshot it is behind a symbolic link"
                raise MurError("E-CAP-002", message, "replay with the manifest that the session had")

    def _copy(self, name: str) -> None:
        """What is hidden stays behind: on a disk that ignores case, no mount would hide it in the copy."""
        workdir = self.layout.workdir
        if real_path(folder := (workdir / name).parent) == folder and os.path.lexists(workdir / name):
            hidden = {str(path.relative_to(workdir)) for path in self.protection.hidden if workdir in path.parents}
            copy_tree(workdir, self._mounted_workdir, name, hidden)

    def _redirected(self, bind: Bind) -> Bind:
        if bind.source.is_relative_to(self.layout.folder):
            return bind
        if bind.source.is_relative_to(self.layout.workdir):
            copy = self._mounted_workdir / bind.source.relative_to(self.layout.workdir)
            if copy.exists() and copy.resolve() == copy:
                return replace(bind, source=copy)
        return replace(bind, writable=False)
