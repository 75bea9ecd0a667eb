"""Translates a spec into bubblewrap's command line."""

from collections.abc import Callable

from murmur.engines.contract import Bind, Blank, Content, Spec
from murmur.engines.host_image import root_links

SHM_BYTES = 64 << 20  # as in Docker

_ISOLATION = [
    *("--unshare-all", "--unshare-user", "--as-pid-1", "--new-session", "--die-with-parent"),
    # With any other uid, bubblewrap nests a second user namespace, whose capabilities count for nothing.
    *("--uid", "0", "--gid", "0", "--cap-drop", "ALL"),
    # The runtime uses these to bind low ports and to make /dev read-only, and drops them before any command runs.
    *("--cap-add", "CAP_NET_BIND_SERVICE", "--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP"),
]


def bwrap_arguments(spec: Spec, seccomp: bytes, pass_data: Callable[[bytes], str], *, has_size: bool) -> list[str]:
    """The options for `bwrap` that set up the sandbox.

    `pass_data` returns the number of an inherited descriptor that holds the given bytes. `has_size` says whether this
    version of bubblewrap has --size.
    """

    def tmpfs(path: str, size: int) -> list[str]:
        return [*(["--size", str(size)] if has_size else []), "--tmpfs", path]

    arguments = [*_ISOLATION, "--seccomp", pass_data(seccomp), "--hostname", spec.hostname, "--chdir", "/"]
    for name, target in root_links().items():
        arguments += ["--symlink", target, f"/{name}"]
    arguments += ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"]
    arguments += tmpfs("/dev/shm", SHM_BYTES)
    for folder in spec.temp_folders:
        arguments += tmpfs(folder, spec.limits.memory_bytes // 2)
    read_only = ["/dev", "/"]  # last, once the mount points in them have been made
    for mount in spec.mounts:
        target = str(mount.target)
        match mount:
            case Bind(_, source, writable):
                arguments += ["--bind" if writable else "--ro-bind", str(source), target]
            case Content(_, data):
                arguments += ["--ro-bind-data", pass_data(data), target]
            case Blank():
                arguments += ["--tmpfs", target]
                read_only.append(target)
    return [*arguments, *(word for path in read_only for word in ("--remount-ro", path))]
