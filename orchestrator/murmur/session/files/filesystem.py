"""All that a sandbox sees of the host's disk, from the first check to what is kept of its work."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from murmur.engines.contract import HOST_IMAGE, Bind, Mount
from murmur.engines.host_image import host_mounts
from murmur.errors import Notice
from murmur.secrets import Secrets
from murmur.session.files.inputs import Guard, Protected, own_code, protected_paths
from murmur.session.files.protection import Protection
from murmur.session.files.quota import Quota
from murmur.session.files.scratch import Scratch
from murmur.session.files.views import declared_views, own_mounts, workspace_view
from murmur.session.files.volumes import Volumes
from murmur.session.layout import Layout
from murmur.session.plan import SessionPlan
from murmur.session.record import Record

if TYPE_CHECKING:  # only a --workdir needs them
    from murmur.session.files.snapshots import Snapshots
    from murmur.session.git.checkout import Checkout


class Filesystem:
    """Making one checks it. What it takes is held until `held` is closed, which must be after the sandbox is gone."""

    def __init__(self, plan: SessionPlan, layout: Layout, secrets: Secrets, image: str, held: ExitStack) -> None:
        self.changes = 0  # how many paths of a --workdir the session has changed, once it is over
        self.parting: list[Notice] = []  # to be shown last
        self._plan, self._layout, self._secrets, self._held = plan, layout, secrets, held
        self._workspace = workspace_view(plan.capsule, layout)
        self._system = host_mounts() if image == HOST_IMAGE else []
        views = [*declared_views(plan.capsule), *(each for each in self._system if isinstance(each, Bind))]
        self._protection = Protection(layout.workdir, [self._workspace, *views])
        self._protection.refuse_link(layout.folder.parent)
        held.callback(self._protection.release)
        self._volumes = Volumes(plan.capsule, layout, image)
        self._snapshots: Snapshots | None = None
        self._git: Checkout | None = None
        if layout.is_borrowed:
            from murmur.session.git import checkout

            self._git = checkout.Checkout(plan.capsule, layout, secrets, plan.notify, in_a_copy=plan.in_a_copy)

    @property
    def is_writable(self) -> bool:
        return self._workspace.writable

    @property
    def has_an_ending(self) -> bool:
        """Whether `end` has anything to do."""
        return bool(self._git or self._snapshots)

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": str(self._volumes.home)} | (self._git.variables if self._git else {})

    def mount(self) -> list[Mount]:
        """The session's folder must exist."""
        plan, layout, held = self._plan, self._layout, self._held
        mounts, workdir = self._protected_views(), layout.workdir
        if plan.in_a_copy:
            scratch = held.enter_context(closing(Scratch(layout, plan.as_found_by)))
            mounts, workdir = scratch.redirect(mounts), scratch.workdir
        mounts = self._volumes.add_to(mounts, held, in_a_copy=plan.in_a_copy)
        self.for_hooks = mounts  # in the private git folder, the agent could make a hook's git run its code
        if self._git:
            mounts = self._git.lend(mounts, workdir, held)
        elsewhere = self._volumes.folders + (self._git.written if self._git else [])
        most = plan.capsule.manifest.capabilities.resources.workdir_max_bytes
        self._quota = Quota(workdir, layout.folder, elsewhere, most)
        return mounts

    async def begin(self) -> None:
        """Before the sandbox starts."""
        if self._layout.is_borrowed and not self._plan.in_a_copy:
            from murmur.session.files import snapshots

            self._snapshots = snapshots.Snapshots(self._plan.capsule, self._layout, self._inputs, self._plan.notify)
            await self._snapshots.before()

    async def check(self) -> None:
        """Raises MurError if the workdir is over its limit, or no longer protected."""
        self._protection.check()
        await self._quota.check()

    async def end(self, record: Record) -> None:
        """Once the sandbox is gone."""
        if self._git:
            self.parting += await self._git.bring_back(record)
        if self._snapshots:
            self.changes = await self._snapshots.after()

    def _protected_views(self) -> list[Mount]:
        self._inputs = protected_paths(self._plan.capsule, self._layout, self._secrets, self._plan.inputs)
        protected = self._inputs + self._volumes.protected + (self._git.protected if self._git else [])
        protected += [Protected(path, Guard.READ_ONLY) for path in own_code() if self._protection.is_exposed(path)]
        fixed = (mount for mount in self._system if not isinstance(mount, Bind))
        return [*fixed, *self._protection.mounts(protected), *own_mounts(self._layout, self._workspace)]
