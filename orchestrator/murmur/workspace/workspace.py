"""The folder that a sandbox works in: a fresh one, the user's own in place, or a copy of that."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from murmur.engines.contract import HOST_IMAGE, Bind, Content, Mount
from murmur.engines.host_image import host_mounts
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.locations import murmur_home
from murmur.manifest.capsule import Capsule
from murmur.secrets import Secrets
from murmur.threads import in_thread
from murmur.trace.recorder import Scope
from murmur.workspace.copy_plan import IGNORES_CASE, CopyPlan, escapes_mounts
from murmur.workspace.git.config import render_settings
from murmur.workspace.git.remotes import credential_settings
from murmur.workspace.hidden import tracked_warnings
from murmur.workspace.layout import WORKSPACE, Layout
from murmur.workspace.protected_paths import ProtectedPath, ProtectionLevel, own_code, protected_paths
from murmur.workspace.protection import Protection
from murmur.workspace.quota import Quota
from murmur.workspace.subfolder import WorkingSubfolder
from murmur.workspace.views import declared_views, own_mounts, workspace_view
from murmur.workspace.volumes import Volumes

# Docker Desktop may show a mount as root's, and git refuses a repository of another user's. A sandbox has one user.
# Git takes this setting from the system's config, and not from a repository's.
_GIT_CONFIG = PurePosixPath("/run/murmur/gitconfig")
_GIT_SETTINGS = (("include.path", "/etc/gitconfig"), ("safe.directory", "*"))


@dataclass(frozen=True)
class WorkspaceSource:
    """What a workspace is made from."""

    folder: Path | None = None  # the user's; with none, the workspace is fresh
    start_empty: bool = False  # whether a fresh one holds none of the session's records, so that every name is free
    in_image: bool = False  # whether commands work in the image's writable root, with /workspace and /tmp uncovered
    copy: bool = False  # whether the folder is to be left as it is, until `mur apply`
    returns_commits: bool = True  # whether the agent's commits become a branch of the folder's repository
    fork_of: "Workspace | None" = None  # a running session's workspace, which this one begins as a copy of
    sent_because: str | None = None  # why the sandbox cannot write to the host's disk, so that files cross the channel
    is_replay: bool = False  # whether the folder, the volumes and the mounts are to be left as they are, for good
    snapshot_of: Path | None = None  # the folder of a session, whose first snapshot a replay begins from
    inputs: Sequence[Path] = ()  # files that this launch trusts, beyond those that the manifest names
    programs: Sequence[Bind] = ()  # an external agent's. An engine with no disk of the host's leaves them out
    keeps_volumes: bool = True  # if not, they start empty, and still hide the user's folders of the same names
    kept_home: str | None = None  # the name under which the home is kept for the folder's later sessions
    session_id: str | None = None  # the id that the session is to have, if that is settled
    keeps_files: bool = False  # whether a fresh one's files must reach the host as they change, even from a Pod


@dataclass(frozen=True)
class Filesystem:
    """The mounts of one sandbox, and the folder in which its commands start."""

    mounts: Sequence[Mount]
    cwd: PurePosixPath
    disk: Path  # the folder of the host that its writes go to
    variables: Mapping[str, str]  # those that depend on the mounts, such as HOME
    verify_mounts: bool = False  # whether the sandbox must show that those in the workdir are in place
    in_image: bool = False  # as in `WorkspaceSource`


class ChangedFolder(NamedTuple):
    """A folder of the user's, and how many of its paths a session has changed."""

    folder: Path
    changes: int
    is_applied: bool  # if not, they wait for `mur apply`


def open_workspace(
    capsule: Capsule, layout: Layout, source: WorkspaceSource, image: str, notify: Notify
) -> "Workspace":
    """Makes the kind of workspace that `source` asks for.

    Each kind is imported only if it is used, since git and snapshots are slow to load.
    """
    kind = Workspace
    if source.is_replay:
        from murmur.workspace.replayed import ReplayWorkspace

        kind = ReplayWorkspace
    elif layout.has_user_folder:
        from murmur.workspace.user_folder import UserWorkspace

        kind = UserWorkspace
    return kind(capsule, layout, source, image, notify)


class Workspace:
    """The folder that a sandbox works in. This base class is a fresh one, in the session's own folder.

    The constructor raises MurError if a folder cannot be mounted safely. Close it only once its sandbox is gone.
    """

    keeps_changes = True  # whether what the sandbox writes outside the session's folder outlasts it

    def __init__(self, capsule: Capsule, layout: Layout, source: WorkspaceSource, image: str, notify: Notify) -> None:
        self.layout = layout
        self.changed: list[ChangedFolder] = []  # once the session is over
        self.exit_notices: list[Notice] = []  # to be shown last
        self.unwritable: list[Path] = []  # the host's paths that the sandbox must not change, once it is mounted
        self.subfolder: WorkingSubfolder | None = None  # if the sandbox sees one in place of the session's folder
        self._capsule, self._source, self._notify = capsule, source, notify
        self._view = workspace_view(capsule, layout)
        self._declared = declared_views(capsule)
        declared = [*self._declared, *source.programs]
        self._system = host_mounts(left_to=[each.target for each in declared]) if image == HOST_IMAGE else []
        views = [*declared, *(each for each in self._system if isinstance(each, Bind))]
        home = murmur_home().resolve()
        if {home, *home.parents} & {view.source for view in views}:  # a home under /usr
            with suppress(OSError):
                murmur_home().mkdir(exist_ok=True)  # now, since only what exists can be hidden
        self.protection = Protection(layout.workdir, [self._view, *views])
        self.protection.refuse_link(layout.folder.parent)
        self._volumes = Volumes(capsule, layout, image, source.kept_home, is_kept=source.keeps_volumes)
        self._mounted_workdir = layout.workdir  # the host folder that the sandbox sees as the workdir
        self._written_elsewhere: list[Path] = []
        self.hook_mounts: list[Mount] = []
        max_bytes = capsule.manifest.capabilities.resources.workdir_max_bytes
        self._copies = CopyPlan(layout.session_id, self.protection, max_bytes, notify)
        self._variables = {"HOME": str(self._volumes.home), "GIT_CONFIG_SYSTEM": str(_GIT_CONFIG)}

    @property
    def is_writable(self) -> bool:
        return self._view.writable

    @property
    def is_copy(self) -> bool:
        """Whether the sandbox sees a copy in the workdir's place."""
        return self._mounted_workdir != self.layout.workdir

    @property
    def temporary_volumes(self) -> list[Path]:
        """The host's folders for the volumes that end with the session."""
        return self._volumes.temporary

    @property
    def failure(self) -> MurError | None:
        """After `finalize`, the error if a folder lacks changes that were to reach it unasked."""
        for copy in self._copies.working:
            if copy.policy.applies and not copy.is_applied:
                return MurError("E-RUN-018", f"the session's changes were not applied to {copy.original}")
        return None

    @property
    def needs_finalize(self) -> bool:
        return bool(self._copies.working or self.subfolder)

    def mount(self, secrets: Secrets, held: ExitStack) -> Filesystem:
        """Works out the sandbox's mounts, with every protected path covered.

        The session's folder must exist. Locks and temporary folders are added to `held`.
        """
        capsule, layout = self._capsule, self.layout
        self._inputs = protected_paths(capsule, layout, secrets, self._source.inputs, awaits_apply=self._source.copy)
        hidden = (each.path for each in self._inputs if each.level is ProtectionLevel.HIDDEN)
        for warning in tracked_warnings(capsule, layout.cwd, hidden):
            self._notify(warning)
        mounts = self._build_mounts(held)
        self._plan_workdir_copy(mounts, held)
        self._plan_mount_copies(mounts, held)
        mounts, self.hook_mounts = self._copies.redirect(mounts), self._copies.redirect(self.hook_mounts)
        if self.subfolder:
            mounts, self.hook_mounts = self.subfolder.redirect(mounts), self.subfolder.redirect(self.hook_mounts)
        resources = capsule.manifest.capabilities.resources
        self._quota = Quota(
            self._mounted_workdir, layout.folder, self._volumes.folders + self._written_elsewhere, resources
        )
        disk = layout.workdir if layout.has_user_folder else layout.folder
        if self._source.in_image:
            mounts = [each for each in mounts if not each.target.is_relative_to(WORKSPACE)]
            return Filesystem(mounts, PurePosixPath("/"), disk, self._variables, in_image=True)
        cwd = layout.inside(layout.cwd)
        return Filesystem(mounts, cwd, disk, self._variables, layout.has_user_folder)

    async def begin(self) -> None:
        """Records the state that the session starts from. Call it just before the sandbox starts."""
        if (parent := self._source.fork_of) and not self.layout.has_user_folder:
            await in_thread(partial(_copy_fresh, parent._mounted_workdir, self.layout.workdir))
        await self._copies.make()

    async def check(self) -> None:
        """Raises MurError if the workdir is over its limit, or no longer protected."""
        self.protection.check()
        await self._quota.check()

    async def end_task(self) -> None:
        """Brings the user's folders up to date, where a copy stands in for one that was to be worked on in place."""
        await self._copies.apply_forced()

    async def finalize(self, session: Scope) -> None:
        """Saves the session's work. Call it once the sandbox is gone."""
        self.exit_notices[:0] = await self._copies.finalize()
        if self.subfolder:
            self.exit_notices += await in_thread(self.subfolder.move_up)
        self.changed += (ChangedFolder(each.original, each.changes, each.is_applied) for each in self._copies.working)

    def close(self) -> None:
        self.protection.release()

    def _build_mounts(self, held: ExitStack, also_protected: Sequence[ProtectedPath] = ()) -> list[Mount]:
        protected = [*self._inputs, *self._volumes.protected, *also_protected]
        code = own_code()
        self.unwritable = [*code, *(each.path for each in protected if each.level >= ProtectionLevel.READ_ONLY)]
        protected += [
            ProtectedPath(path, ProtectionLevel.READ_ONLY) for path in code if self.protection.is_exposed(path)
        ]
        fixed = (mount for mount in self._system if not isinstance(mount, Bind))
        git = Content(_GIT_CONFIG, render_settings([*_GIT_SETTINGS, *credential_settings(self._capsule)]).encode())
        mounts = [*fixed, git, *self.protection.mounts(protected), *own_mounts(self.layout, self._view)]
        # Hooks get these, without the private git folder: there the agent could make a hook's git run its code.
        self.hook_mounts = self._volumes.add_to(self._redirect(mounts, held), held, copy=not self.keeps_changes)
        return self.hook_mounts

    def _redirect(self, mounts: list[Mount], held: ExitStack) -> list[Mount]:
        """Lets a subclass point the mounts at other host folders."""
        return mounts

    def _plan_workdir_copy(self, mounts: list[Mount], held: ExitStack) -> None:
        """Keeps the records out of reach, where they lie in the workdir and their names have other spellings."""
        view = self._view
        if view.source == self.layout.folder and not self._source.sent_because and escapes_mounts(view, mounts):
            self.subfolder = WorkingSubfolder(self.layout, view)

    def _plan_mount_copies(self, mounts: list[Mount], held: ExitStack) -> None:
        for index, view in enumerate(self._declared):
            if self._copies.has(view):
                continue
            reason = self._source.sent_because or (IGNORES_CASE if escapes_mounts(view, mounts) else None)
            holds_copied = self._source.copy and self.layout.workdir.is_relative_to(view.source)
            if not view.writable or not self.keeps_changes:
                if escapes_mounts(view, mounts):
                    self._copies.add_temporary(view, held)
            elif reason and not view.source.is_dir():
                problem, key = f"a single file cannot be writable, since {reason}", ("sandbox", "mounts", index)
                raise self._capsule.error("E-CAP-002", key, problem, "mount the folder that holds it")
            elif reason or holds_copied:
                forced_by = None if holds_copied else reason
                self._copies.add_working(view.source, [view], held, self.unwritable, forced_by=forced_by)


def _copy_fresh(source: Path, target: Path) -> None:
    from murmur.workspace.copies.tree import copy_tree

    try:
        copy_tree(source, target)
    except OSError as error:
        raise io_error(error, f"copy {source}") from None
