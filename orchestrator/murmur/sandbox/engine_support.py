"""What an engine can do for a capsule: what it must refuse, and whether the files have to be sent."""

import os

from murmur.engines.contract import HOST_IMAGE, Engine
from murmur.errors import MurError, Notify
from murmur.manifest.capsule import Capsule


def has_hosts_image(capsule: Capsule, engine: Engine) -> bool:
    """Whether the sandbox would have the image `host`, whose files are this machine's own."""
    sandbox = capsule.manifest.sandbox
    image = sandbox.dockerfile or sandbox.image or os.environ.get("MURMUR_IMAGE")
    return engine.name == "bubblewrap" or image == HOST_IMAGE


def reason_to_send(capsule: Capsule, engine: Engine) -> str | None:
    """Why the sandbox cannot write to the host's disk, so that its files cross the channel. None if it can."""
    if engine.name == "kubernetes":
        return "a Pod shares no disk with this machine"
    if not engine.shares_disk:
        return "the Docker daemon cannot see this machine's files"
    return "sandbox.user gives it users of its own" if capsule.manifest.sandbox.user else None


def check_engine_support(capsule: Capsule, engine: Engine, notify: Notify) -> None:
    """Raises MurError if this engine cannot run the capsule. Volumes only save time, so they get a warning."""
    if capsule.manifest.sandbox.user and has_hosts_image(capsule, engine):
        who = "bubblewrap" if engine.name == "bubblewrap" else "the image `host`"
        hint = "remove it, or use the docker engine with another image"
        raise MurError("E-ENG-003", f"{who} refuses sandbox.user: it has one user, and a read-only root", hint)
    if not (reason := reason_to_send(capsule, engine)):
        return

    from murmur.artifacts.builtin import BUILT_IN

    for index, entry in enumerate(capsule.manifest.artifacts):
        if entry.runtime != "hook" or entry.name in BUILT_IN:
            continue
        for grant in ("filesystem",) if engine.shares_disk else ("filesystem", "state"):
            if getattr(entry.capabilities, grant, None):  # the hook would judge other files than the agent's
                problem = f"is refused: a hook cannot share this sandbox's files, since {reason}"
                hint = "remove it, or use a local Docker daemon with no sandbox.user"
                raise capsule.error("E-ENG-003", ("artifacts", index, "capabilities", grant), problem, hint)
    if capsule.manifest.sandbox.volumes and not engine.shares_disk:
        notify(capsule.warning(("sandbox", "volumes"), f"are not kept, since {reason}"))
