"""A workspace that is the user's own folder, as with `--workdir`."""

from collections.abc import Sequence
from contextlib import ExitStack

from murmur.engines.contract import Mount
from murmur.trace.recorder import Scope
from murmur.workspace.git.checkout import Checkout
from murmur.workspace.protected_paths import Protected
from murmur.workspace.snapshots.before_after import Snapshots
from murmur.workspace.workspace import Workspace


class GitWorkspace(Workspace):
    """A workspace that may hold the user's repository. The sandbox is then given a private git folder in its place."""

    _git: Checkout | None = None

    def _arrange(self, held: ExitStack, also_protected: Sequence[Protected] = ()) -> list[Mount]:
        if not self.layout.has_user_folder:
            return super()._arrange(held, also_protected)
        git = self._git = Checkout(self._capsule, self.layout, self._notify, returns_commits=self.keeps_changes)
        mounts = super()._arrange(held, [*also_protected, *git.protected])
        mounts = git.lend(mounts, self._shown, held)
        self._written_elsewhere += git.written
        self._variables |= git.variables
        return mounts


class InPlaceWorkspace(GitWorkspace):
    """The user's folder itself. It is snapshotted before and after, and the agent's commits come back as a branch."""

    needs_finalize = True
    _snapshots: Snapshots | None = None

    async def begin(self) -> None:
        self._snapshots = Snapshots(self._capsule, self.layout, self._inputs, self._notify)
        await self._snapshots.before()

    async def finalize(self, session: Scope) -> None:
        if self._git:
            self.exit_notices += await self._git.bring_back(session)
        if self._snapshots:
            self.changes = await self._snapshots.after()
