"""Which engine a capsule runs on."""

import os
from typing import get_args

from murmur.engines.contract import Engine
from murmur.errors import MurError, Notify
from murmur.manifest.sandbox import EngineName, Sandbox


async def open_engine(sandbox: Sandbox, notify: Notify) -> Engine:
    name = sandbox.engine or os.environ.get("MURMUR_ENGINE") or "docker"
    if name not in get_args(EngineName):
        raise MurError("E-ENG-001", f"MURMUR_ENGINE is {name!r}", f"set it to one of {', '.join(get_args(EngineName))}")
    if name != "docker":
        raise MurError("E-ENG-001", f"the {name} engine is not built yet", "use docker")

    from murmur.engines.docker.engine import DockerEngine

    return await DockerEngine.connect(notify)
