"""Chooses the engine for a capsule. Each engine is imported only when tried, since its client is slow to load."""

import os
import sys
from typing import get_args

from murmur.engines.contract import HOST_IMAGE, Engine
from murmur.errors import MurError, Notice, Notify
from murmur.manifest.sandbox import EngineName, SandboxSection


async def open_engine(sandbox: SandboxSection, notify: Notify) -> Engine:
    """Connects to the engine that the manifest or MURMUR_ENGINE names, or else to Docker. The caller closes it.

    On Linux, if no daemon answers and nothing asks for Docker, it falls back to bubblewrap with a notice.
    """
    name = sandbox.engine or os.environ.get("MURMUR_ENGINE") or None
    if name and name not in (names := get_args(EngineName)):
        raise MurError("E-ENG-001", f"MURMUR_ENGINE is {name!r}", f"set it to one of {', '.join(names)}")
    if name == "kubernetes":
        from murmur.engines.kubernetes.engine import KubernetesEngine

        return await KubernetesEngine.connect(notify)
    if name == "bubblewrap":
        if sandbox.services:
            message = "the bubblewrap engine refuses sandbox.services: it cannot run an image"
            raise MurError("E-ENG-003", message, "use the docker engine, or start the server in the sandbox")

        from murmur.engines.bubblewrap.engine import BubblewrapEngine

        return BubblewrapEngine(notify)

    from murmur.engines.docker.daemon import NoDaemonError
    from murmur.engines.docker.engine import DockerEngine

    try:
        engine = await DockerEngine.connect(notify)
    except NoDaemonError as no_docker:
        needs_docker = sandbox.image not in (None, HOST_IMAGE) or sandbox.dockerfile or sandbox.runtime
        if name or needs_docker or sandbox.user or sandbox.services or sys.platform != "linux":
            raise
        return _fall_back_to_bubblewrap(no_docker, notify)
    if sandbox.services and engine.daemon.uses_gvisor(sandbox.runtime):
        engine.close()
        message = "Docker with gVisor refuses sandbox.services: its containers cannot share a loopback interface"
        raise MurError("E-ENG-003", message, "start the server in the sandbox, or use another sandbox.runtime")
    return engine


def _fall_back_to_bubblewrap(no_docker: MurError, notify: Notify) -> Engine:
    from murmur.engines.bubblewrap.engine import UNSUPPORTED_LIMITS, BubblewrapEngine

    try:
        engine = BubblewrapEngine(notify)
    except MurError as no_bwrap:
        message = f"{no_docker.message}, and {no_bwrap.message}"
        raise MurError("E-ENG-001", message, f"{no_docker.hint}. Or, with no daemon: {no_bwrap.hint}") from None
    hint = f"it has this machine's own tools, and cannot apply {', '.join(UNSUPPORTED_LIMITS)}"
    notify(Notice("note", f"{no_docker.message}; using bubblewrap", hint))
    return engine
