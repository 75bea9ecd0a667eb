"""Finds out whether a daemon sees this process's files at the same paths, so that it can mount them."""

import os
import socket
import struct
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from docker.errors import APIError

from murmur.engines.docker import owners
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import as_os_errors, connection_lost, explain
from murmur.engines.docker.mount_table import MountEntry, mount_table

_LISTENERS = ("dockerd", "podman", "systemd")  # systemd opens the socket for either of the others
_DESKTOP_FOLDERS = (".docker", "Library/Containers/com.docker.docker")  # in the home folder
_CREDENTIALS = struct.Struct("3i")


def sees(daemon: Daemon, folder: Path, image: str) -> bool:
    """Whether a bind of `folder` would show our files. Only a daemon that is not plainly local is asked."""
    folder = next(each for each in (folder.resolve(), *folder.resolve().parents) if each.is_dir())
    return _is_own_desktop(daemon) or _has_our_mounts(daemon, folder) or _finds_new_file(daemon, folder, image)


def _is_own_desktop(daemon: Daemon) -> bool:
    """Whether it is this user's Docker Desktop, which passes the host's folders into its virtual machine."""
    if not daemon.socket_path or daemon.info.get("OperatingSystem") != "Docker Desktop":
        return False
    path, home = Path(daemon.socket_path).resolve(), Path.home().resolve()
    return any(path.is_relative_to(home / folder) for folder in _DESKTOP_FOLDERS)


def _has_our_mounts(daemon: Daemon, folder: Path) -> bool:
    """Whether the daemon is a process of this machine, in which the same mounts lead to `folder`."""
    if sys.platform != "linux" or not daemon.socket_path or not daemon.shares_kernel or daemon.is_snap:
        return False
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        probe.connect(daemon.socket_path)
        pid, _, _ = _CREDENTIALS.unpack(probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        return (
            Path(f"/proc/{pid}/comm").read_text().strip() in _LISTENERS  # the pid is 0 from inside a container
            and daemon.info.get("Name") == os.uname().nodename
            and _mounts_above(folder, str(pid)) == _mounts_above(folder, "thread-self")
        )
    return False


def _mounts_above(folder: Path, process: str) -> list[MountEntry]:
    """A process's mounts on the way to a folder."""
    points = {str(each) for each in (folder, *folder.parents)}
    return sorted(mount for mount in mount_table(process) if mount.point in points)


def _finds_new_file(daemon: Daemon, folder: Path, image: str) -> bool:
    """Puts a file in the folder, and looks for it through a container. That never starts, so any image will do."""
    api = daemon.api
    settings = {
        "Image": image,
        "Entrypoint": ["true"],
        "Labels": owners.labels("probe"),
        "NetworkDisabled": True,
        "HostConfig": {"Mounts": [{"Type": "bind", "Source": str(folder), "Target": "/probe", "ReadOnly": True}]},
    }
    with ExitStack() as stack:
        try:
            name = Path(stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".murmur-probe-")).name).name
        except OSError:  # a folder that we can only read: one of its files has to do
            name = ""
            with suppress(OSError):
                name = max(os.listdir(folder), default="")
        try:
            with as_os_errors(), ExitStack() as cleanup:
                container = api.create_container_from_config(settings)["Id"]  # type: ignore[no-untyped-call]
                cleanup.callback(api.remove_container, container, force=True, v=True)
                url = api.base_url + daemon.versioned(f"/containers/{container}/archive")
                return api.head(url, params={"path": f"/probe/{name}"}, timeout=api.timeout).ok
        except APIError:
            return False
        except OSError as error:
            raise connection_lost(explain(error)) from None
