"""A workspace that is made from a folder of the user's, as with `--workdir`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from murmur.engines.contract import Bind, Mount
from murmur.threads import in_thread
from murmur.trace.recorder import Scope
from murmur.workspace.copy_plan import IGNORES_CASE, escapes_mounts
from murmur.workspace.git.advice import Files
from murmur.workspace.git.checkout import Checkout, Imported
from murmur.workspace.protected_paths import ProtectedPath
from murmur.workspace.snapshots.session import SessionSnapshots
from murmur.workspace.workspace import ChangedFolder, Workspace

if TYPE_CHECKING:
    from murmur.workspace.copies.mounted import WorkingCopy


class GitWorkspace(Workspace):
    """The base of the workspaces that may hold the user's repository, whose `.git` a private git folder replaces."""

    _git: Checkout | None = None

    def _build_mounts(self, held: ExitStack, also_protected: Sequence[ProtectedPath] = ()) -> list[Mount]:
        if not self.layout.has_user_folder:
            return super()._build_mounts(held, also_protected)
        returns_commits = self.keeps_changes and self._source.returns_commits
        git = self._git = Checkout(self._capsule, self.layout, self._notify, returns_commits=returns_commits)
        mounts = super()._build_mounts(held, [*also_protected, *git.protected])
        mounts = git.mount_private_dirs(mounts, self._mounted_workdir, held)
        self._written_elsewhere += git.writable_folders
        self._variables |= git.variables
        return mounts


class UserWorkspace(GitWorkspace):
    """A workspace in the user's own folder, or in a private copy of it. The agent's commits are imported as a branch.

    In place, the folder is snapshotted before and after. A copy is used if it is asked for, or if no mounts could
    protect the folder itself.
    """

    needs_finalize = True
    _snapshots: SessionSnapshots | None = None
    _copy: "WorkingCopy | None" = None

    async def begin(self) -> None:
        if not self._copy:
            self._snapshots = SessionSnapshots(self._capsule, self.layout, self._inputs, self._notify)
            await self._snapshots.before()
        await super().begin()
        parent = self._source.fork_of
        if self._git and isinstance(parent, UserWorkspace) and parent._git:
            await in_thread(partial(self._git.continue_from, parent._git))
        if self._copy and not self._shows_the_original():
            self.protection.release()  # the user may now save any file, and finds no placeholder in the way

    async def finalize(self, session: Scope) -> None:
        imported = Imported(None, [])
        if self._git and self._source.returns_commits:
            imported = await self._git.import_commits(session)
        self.exit_notices += imported.notices
        if self._snapshots:
            self.changed.append(ChangedFolder(self.layout.workdir, await self._snapshots.after(), is_applied=True))
        await super().finalize(session)
        files: Files = "in a copy" if self._copy and not self._copy.is_applied else "in place"
        self.exit_notices += await in_thread(lambda: list(imported.advice(files)))

    def _plan_workdir_copy(self, mounts: list[Mount], held: ExitStack) -> None:
        source, workdir = self._source, self.layout.workdir
        reason = source.sent_because or (IGNORES_CASE if escapes_mounts(self._view, mounts) else None)
        if not source.copy and not reason:
            return
        inner = (view for view in self._declared if view.source.is_relative_to(workdir))
        views = [self._view, *(view for view in inner if view.writable or view.source.is_relative_to(self.layout.cwd))]
        self._copy = self._copies.add_working(
            workdir,
            views,
            held,
            self.unwritable,
            forced_by=None if source.copy else reason,
            left_out=self._git.replaced if self._git else (),
            parent=source.fork_of._copy if isinstance(source.fork_of, UserWorkspace) else None,
        )
        self._mounted_workdir = self._copy.path

    def _shows_the_original(self) -> bool:
        """Whether a mount that is no copy can write to the host, or shows a hidden path. It needs its guards."""
        views = [view for view in (*self._declared, *self._system) if isinstance(view, Bind)]
        return any(
            view.writable or any(path.is_relative_to(view.source) for path in self.protection.hidden)
            for view in views
            if not self._copies.has(view)
        )
