"""The mounts of a hook's sandbox: a part of the session's own mounts, and the hook's state folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from murmur.agent.conversation.store import store_name
from murmur.artifacts.resolve import ResolvedArtifact
from murmur.engines.contract import HOST_IMAGE, Bind, Blank, Content, Mount
from murmur.engines.host_image import host_mounts
from murmur.errors import io_error
from murmur.locations import murmur_home
from murmur.manifest.artifacts import ArtifactGrants
from murmur.sandbox.recorded import RecordedSandbox
from murmur.workspace.layout import WORKSPACE
from murmur.workspace.protected_paths import RECORDS
from murmur.workspace.workspace import Filesystem

STATE = PurePosixPath("/state")
NO_WORKDIR = PurePosixPath("/tmp")
_VARIABLES = {"HOME": "/tmp"}

Mounts = dict[PurePosixPath, Mount]


def hook_filesystem(sandbox: RecordedSandbox, hook: ResolvedArtifact) -> Filesystem:
    """The files that a hook may see, as its grants allow. Use it before the agent can change the workdir."""
    grants = hook.entry.capabilities or ArtifactGrants()
    mounts = list(_system_mounts(sandbox))
    if grants.state:
        folder = murmur_home() / "state" / store_name(grants.state.store or sandbox.capsule.manifest.name)
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise io_error(error, f"create {folder}") from None
        mounts.append(Bind(STATE, folder.resolve(), writable=sandbox.workspace.keeps_changes))
    if not grants.filesystem:
        return replace(sandbox.filesystem, mounts=mounts, cwd=NO_WORKDIR, variables=_VARIABLES)

    visible = _without_records(sandbox)
    # A hook never sees more of the workdir than the agent does.
    cwd, scope = sandbox.layout.inside(sandbox.layout.cwd), WORKSPACE / grants.filesystem.scope
    scope = cwd if cwd.is_relative_to(scope) else scope
    read_only = [WORKSPACE / name for name in grants.filesystem.read_only]
    for path in (scope, *read_only):
        for step in (*reversed(path.parents), path):  # each folder on the way, or a rename would undo it
            if step.is_relative_to(scope) and not _make_mount_point(visible, step):
                problem = f"{step.relative_to(WORKSPACE)} is absent, a link, or hidden from the capsule"
                hint = "name a folder of the workdir that the agent can see"
                raise sandbox.capsule.error("E-CAP-002", (*hook.key, "capabilities", "filesystem"), problem, hint)
    for target, mount in visible.items():
        if target.is_relative_to(scope):
            is_read_only = any(map(target.is_relative_to, read_only))
            mounts.append(replace(mount, writable=False) if is_read_only and isinstance(mount, Bind) else mount)
    return replace(sandbox.filesystem, mounts=mounts, cwd=scope, variables=_VARIABLES)


def _system_mounts(sandbox: RecordedSandbox) -> Iterator[Mount]:
    """The mounts of the host's programs, with whatever the session hides among them."""
    roots = [mount.target for mount in host_mounts()] if sandbox.spec.image == HOST_IMAGE else []
    declared = [mount.target for mount in sandbox.capsule.manifest.sandbox.mounts]
    for mount in sandbox.spec.mounts:
        if any(map(mount.target.is_relative_to, roots)) and not any(map(mount.target.is_relative_to, declared)):
            yield mount


def _without_records(sandbox: RecordedSandbox) -> Mounts:
    """The workdir's mounts, with the session's records hidden.

    The records hold the conversation, which needs a grant of its own.
    """
    layout = sandbox.layout
    own = layout.inside(layout.folder)
    mounts: Mounts = {mount.target: mount for mount in sandbox.workspace.hook_mounts}
    if layout.has_user_folder:
        return {target: mount for target, mount in mounts.items() if not target.is_relative_to(own)}
    for name in RECORDS:
        mounts[own / name] = Blank(own / name) if (layout.folder / name).is_dir() else Content(own / name)
    return mounts


def _make_mount_point(mounts: Mounts, target: PurePosixPath) -> bool:
    """Adds a mount for `target`. Returns False if it is absent, behind a link, or hidden."""
    above = next((mounts[each] for each in (target, *target.parents) if each in mounts), None)
    if not isinstance(above, Bind):
        return False
    source = above.source / target.relative_to(above.target)
    mounts[target] = Bind(target, source, above.writable)
    return source.exists() and source.resolve() == source
