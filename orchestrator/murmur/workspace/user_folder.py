"""A workspace that is made from a folder of the user's, as with `--workdir`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from murmur.engines.contract import Bind, Mount
from murmur.errors import MurError, Notice, Notify
from murmur.file_names import display_path
from murmur.manifest.capsule import Capsule
from murmur.progress import working
from murmur.text import shorten
from murmur.threads import in_thread
from murmur.trace.recorder import Scope
from murmur.workspace.copy_plan import IGNORES_CASE, escapes_mounts
from murmur.workspace.git.advice import Files
from murmur.workspace.git.checkout import Checkout, Imported
from murmur.workspace.gitfiles import DOT_GIT
from murmur.workspace.layout import Layout
from murmur.workspace.protected_paths import ProtectedPath, ProtectionLevel
from murmur.workspace.snapshots.history import open_history, running_near, take_first, take_last
from murmur.workspace.workspace import ChangedFolder, Workspace

if TYPE_CHECKING:
    from murmur.workspace.copies.mounted import WorkingCopy

MAX_NAMES_CHARACTERS = 500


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


class SessionSnapshots:
    """Takes the snapshots of a `--workdir` before and after a session. Create it while the placeholders are held."""

    def __init__(self, capsule: Capsule, layout: Layout, protected: list[ProtectedPath], notify: Notify) -> None:
        self._workdir = layout.workdir
        self._session_id = layout.session_id
        self._excluded = _excluded_paths(capsule, layout, protected)
        self._notify = notify
        self._has_first = False
        self._announced: set[str] = set()  # the sessions beside this one that the user has been told of

    async def before(self) -> None:
        """Takes the first snapshot.

        Raises MurError if it cannot, so that no capsule changes files that could not be restored.
        """
        with working(self._notify, f"taking a snapshot of {self._workdir}"):
            skipped = await in_thread(partial(take_first, self._workdir, self._session_id, self._excluded))
        self._has_first = True
        for session_id, workdir in (await in_thread(partial(running_near, self._workdir))).items():
            if session_id != self._session_id:
                self._warn_of(session_id, f"is running in {workdir}")
        if skipped:
            named = shorten(
                ", ".join(f"{display_path(path)} ({why})" for path, why in skipped.items()), MAX_NAMES_CHARACTERS
            )
            self._notify(Notice("warning", f"not in the snapshot, so `mur undo` cannot restore: {named}"))

    async def after(self) -> int:
        """Takes the last snapshot, and returns how many paths the session has changed. A failure is only a warning."""
        if not self._has_first:
            return 0
        try:
            with working(self._notify, f"taking a snapshot of {self._workdir}"):
                changes = await in_thread(partial(take_last, self._workdir, self._session_id))
            others = await in_thread(self._overlapping)
        except MurError as error:
            hint = "`mur changes` and `mur undo` will compare its start with the folder as it is then"
            self._notify(Notice("warning", f"there is no snapshot of the session's end: {error.message}", hint))
            return 0
        for session_id in others:
            self._warn_of(session_id, f"ran in {self._workdir} at the same time")
        if lost := [change.path for change in changes if not change.is_kept and not change.new]:
            message = "the session removed what is not in the snapshot, so `mur undo` cannot restore"
            names = shorten(", ".join(map(display_path, lost)), MAX_NAMES_CHARACTERS)
            self._notify(Notice("warning", f"{message}: {names}"))
        return sum(change.is_kept for change in changes)

    def _overlapping(self) -> list[str]:
        with open_history(self._workdir, self._session_id) as history:
            return history.overlapping()

    def _warn_of(self, session_id: str, what: str) -> None:
        if session_id not in self._announced:
            self._announced.add(session_id)
            message = (
                f"another session, {session_id}, {what}: each may overwrite or commit the other's edits,"
                " and `mur undo` cannot tell them apart"
            )
            self._notify(Notice("warning", message, "give each session its own folder, as `git worktree add` does"))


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


def _excluded_paths(capsule: Capsule, layout: Layout, protected: list[ProtectedPath]) -> set[str]:
    """The paths that snapshots exclude: records, secrets and volumes, which the capsule does not see; and `.git`."""
    paths: list[Path] = [
        *(each.path.resolve() for each in protected if each.guard is ProtectionLevel.HIDDEN and each.path.exists()),
        *(layout.workdir / name for name in capsule.manifest.sandbox.volumes),
        *(folder / DOT_GIT for folder in (layout.workdir, layout.cwd)),
    ]
    return {str(path.relative_to(layout.workdir)) for path in paths if path.is_relative_to(layout.workdir)}
