"""Who made a container. One that runs removes itself; one that never started waits for a later launch."""

import contextlib
import os

from murmur.engines.docker.daemon import DOCKER_ERRORS, Daemon

SESSION_LABEL = "murmur.session"
OWNER_LABEL = "murmur.owner"


def _machine() -> str:
    """A pid means something only in its own namespace, and one daemon may serve several."""
    try:
        namespace = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        namespace = 0
    return f"{os.uname().nodename}/{namespace}"


def labels(session_id: str) -> dict[str, str]:
    return {SESSION_LABEL: session_id, OWNER_LABEL: f"{_machine()}/{os.getpid()}"}


def is_dead(owner: str) -> bool:
    machine, _, pid = owner.rpartition("/")
    if machine != _machine() or not pid.isdigit():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def sweep(daemon: Daemon) -> None:
    with contextlib.suppress(*DOCKER_ERRORS):
        for container in daemon.api.containers(all=True, filters={"label": OWNER_LABEL}):
            if is_dead(container["Labels"][OWNER_LABEL]):
                with contextlib.suppress(*DOCKER_ERRORS):  # another launch may be sweeping too
                    daemon.api.remove_container(container["Id"], force=True, v=True)
