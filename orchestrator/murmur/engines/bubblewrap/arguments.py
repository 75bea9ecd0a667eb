"""Translates a spec into bubblewrap's command line."""

import os
from collections.abc import Callable

from murmur.engines.contract import Bind, Blank, Content, Spec
from murmur.engines.host_image import root_links

_ISOLATION = [
    "--unshare-all",
    "--unshare-user",
    "--as-pid-1",
    "--new-session",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
]
# The devices are the host's, so root's sandbox owns them. The runtime uses these to make them read-only, and drops them
# before any command runs. No other user's sandbox gets a capability, which Ubuntu's AppArmor profile would deny.
_FOR_ROOT = ["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP"]
_LOWEST_OPEN_PORT = "/proc/sys/net/ipv4/ip_unprivileged_port_start"  # of the sandbox's own network namespace


def sandbox_user() -> tuple[int, int]:
    """The ids that the host's user has inside. Never 0: tar would try to change owners, and initdb would refuse."""
    return os.getuid() or 1000, os.getgid() or 1000


def bwrap_arguments(spec: Spec, seccomp: bytes, pass_data: Callable[[bytes], str], *, has_size: bool) -> list[str]:
    """The options for `bwrap` that set up the sandbox.

    `pass_data` returns the number of an inherited descriptor that holds the given bytes. `has_size` says whether this
    version of bubblewrap has --size, and so the older --perms too.
    """

    def tmpfs(path: str, size: int) -> list[str]:
        return [*(["--size", str(size)] if has_size else []), "--tmpfs", path]

    uid, gid = sandbox_user()
    arguments = [*_ISOLATION, *(_FOR_ROOT if os.getuid() == 0 else ()), "--uid", str(uid), "--gid", str(gid)]
    arguments += ["--seccomp", pass_data(seccomp), "--hostname", spec.hostname, "--chdir", "/"]
    for name, target in root_links().items():
        arguments += ["--symlink", target, f"/{name}"]
    arguments += ["--proc", "/proc", "--file", pass_data(b"0"), _LOWEST_OPEN_PORT]
    arguments += ["--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"]
    for folder in spec.temp_folders:
        arguments += tmpfs(folder, spec.limits.memory_bytes // 2)
    read_only = ["/dev", "/"]  # last, once the mount points in them have been made
    folders = [*spec.temp_folders, "/dev", "/proc"]
    folders += (str(each.target) for each in spec.mounts if not isinstance(each, Content))
    outside_root = tuple(f"{folder}/" for folder in folders)
    for mount in spec.mounts:
        target = str(mount.target)
        match mount:
            case Bind(_, source, writable):
                arguments += ["--bind" if writable else "--ro-bind", str(source), target]
            case Content(_, data) if has_size and not target.startswith(outside_root):
                # The root becomes read-only, so this needs no mount. For each, bubblewrap reads the whole mount table.
                arguments += ["--perms", "0444", "--file", pass_data(data), target]
            case Content(_, data):
                arguments += ["--ro-bind-data", pass_data(data), target]
            case Blank():
                arguments += ["--tmpfs", target]
                read_only.append(target)
    return [*arguments, *(word for path in read_only for word in ("--remount-ro", path))]
