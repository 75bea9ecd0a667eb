"""Views: the host folders that are bound into a sandbox, before any part of them is protected."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from murmur.engines.contract import Bind, Blank, Mount
from murmur.errors import MurError, Notice
from murmur.links import real_path
from murmur.locations import SESSIONS_FOLDER, host_only_paths, murmur_home
from murmur.manifest.capsule import Capsule
from murmur.manifest.document import Key
from murmur.workspace.layout import HOME_FOLDER, OUT_FOLDER, SKILLS_FOLDER, SKILLS_MOUNT, WORKSPACE, Layout


def workspace_view(capsule: Capsule, layout: Layout) -> Bind:
    """The bind mount of the workdir, or of its scope. Raises MurError if the workdir contains `~/.murmur`."""
    if murmur_home().resolve().is_relative_to(layout.workdir):
        message = f"the workdir {layout.workdir} contains {murmur_home()}, which every launch trusts"
        raise MurError("E-CAP-002", message, "use a narrower folder, such as the project's")
    if _is_host_only(layout.workdir):
        raise MurError("E-CAP-002", f"the workdir {layout.workdir} holds what only the host may use", "use another")
    read_only = (layout.workdir / name for name in capsule.manifest.capabilities.filesystem.read_only)
    return Bind(layout.inside(layout.cwd), layout.cwd, writable=not any(map(layout.cwd.is_relative_to, read_only)))


def declared_views(capsule: Capsule) -> list[Bind]:
    """The bind mounts of `sandbox.mounts`. Raises MurError for a source that is missing or unsafe to mount."""
    views = []
    for index, mount in enumerate(capsule.manifest.sandbox.mounts):
        key, source = ("sandbox", "mounts", index, "source"), capsule.path(mount.source).resolve()
        if not source.exists():
            raise capsule.error("E-IO-001", key, f"{source} not found", "a source is a path from the manifest's folder")
        if not source.is_dir() and not source.is_file():
            hint = "a socket or a device would be a way round the network policy"
            raise capsule.error("E-CAP-002", key, f"{source} is not a file or a folder", hint)
        if murmur_home().resolve().is_relative_to(source) or _is_host_only(source) or _controls_the_machine(source):
            problem = f"{source} would open this machine to the capsule"
            raise capsule.error("E-CAP-002", key, problem, "mount a narrower folder")
        views.append(Bind(PurePosixPath(mount.target), source, mount.writable))
    return views


def workdir_warnings(capsule: Capsule, layout: Layout) -> Iterator[Notice]:
    """Warns of each way in which a user's folder will not look to the capsule as the user may expect."""
    if not layout.has_user_folder:
        return
    filesystem, section = capsule.manifest.capabilities.filesystem, ("capabilities", "filesystem")
    named: dict[Key, str] = {(*section, "read_only", index): name for index, name in enumerate(filesystem.read_only)}
    for key, name in {(*section, "scope"): filesystem.scope, **named}.items():
        if not os.path.lexists(layout.workdir / name):
            yield capsule.warning(key, f"there is no {name} in {layout.workdir}")
    records = layout.workdir / SESSIONS_FOLDER
    if records.is_dir() and any(not name.startswith(("ses_", ".")) for name in os.listdir(records)):
        yield Notice("warning", f"{records} is hidden from the capsule, since sessions are recorded under that name")


def own_mounts(layout: Layout, workspace: Bind) -> list[Mount]:
    """The mounts of the session's own folder, which is read-only but for its home and `out/`.

    If that folder is itself the writable workspace, only the skills need a mount.
    """
    mounts: list[Mount] = [Bind(SKILLS_MOUNT, layout.folder / SKILLS_FOLDER)] if layout.has_skills else []
    if workspace.source == layout.folder and workspace.writable:
        return mounts
    mounts += [Blank(WORKSPACE)] if layout.has_user_folder and workspace.target != WORKSPACE else []
    mounts.append(Bind(layout.inside(layout.folder), layout.folder))
    for name in (HOME_FOLDER, OUT_FOLDER):
        mounts.append(Bind(layout.inside(layout.folder / name), layout.folder / name, writable=True))
    return mounts


def _is_host_only(path: Path) -> bool:
    """Whether a real path holds, or is in, the control sockets or the key of the seals. Either may be behind a link."""
    real = map(real_path, host_only_paths())
    return any(path.is_relative_to(each) or each.is_relative_to(path) for each in real)


def _controls_the_machine(path: Path) -> bool:
    """Whether a path holds the kernel's controls, or the sockets of Docker, systemd and the desktop."""
    sockets = (Path("/run"), Path(f"/run/user/{os.getuid()}"))
    if any(folder.resolve().is_relative_to(path) for folder in sockets):
        return True
    return any(map(path.is_relative_to, ("/proc", "/sys", "/dev"))) and not path.is_relative_to("/dev/shm")
