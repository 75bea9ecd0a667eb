"""Tries the engine as far as that can be done with no build, no pull and nothing left behind."""

from contextlib import closing
from dataclasses import replace
from pathlib import PurePosixPath

from murmur.engines.choice import open_engine
from murmur.engines.contract import HOST_IMAGE, SESSION_LABEL, Build, Content, Engine
from murmur.engines.docker.engine import DockerEngine
from murmur.engines.docker.errors import DOCKER_ERRORS, explain
from murmur.engines.docker.images import Images, empty_image, image_name
from murmur.engines.host_image import check_host, host_mounts
from murmur.errors import MurError, Notice
from murmur.manifest.capsule import Capsule
from murmur.sandbox.core import SandboxCore
from murmur.sandbox.spec import SandboxPlan, check_engine_support, wanted_image
from murmur.secrets import Secrets
from murmur.upkeep.findings import Check
from murmur.workspace.layout import Layout
from murmur.workspace.workspace import Filesystem


async def check_engine(capsule: Capsule, secrets: Secrets) -> list[Check]:
    """Each check is made only if those before it have passed."""
    of_engine, of_image, of_sandbox = checks = [Check("engine"), Check("image"), Check("sandbox")]
    layout = Layout.plan(capsule, None)
    with of_engine.trying(), closing(await open_engine(capsule.manifest.sandbox, of_engine.notify)) as engine:
        check_engine_support(capsule, layout, engine, of_engine.notify)
        of_engine.ok(await _greet(engine))
        with of_image.trying():
            image = await _image_at_hand(of_image, engine, wanted_image(capsule, secrets))
            with of_sandbox.trying():
                if image:
                    await _start(engine, capsule, layout, image)
                    of_sandbox.ok("one started, and its runtime answered")
    return checks


async def _greet(engine: Engine) -> str:
    if isinstance(engine, DockerEngine):
        return f"docker {engine.daemon.info.get('ServerVersion')} at {engine.daemon.address}"
    if engine.name == "kubernetes":
        from murmur.engines.kubernetes.api import Pods, load_access
        from murmur.engines.kubernetes.settings import read_settings

        pods = Pods(*await load_access(read_settings().namespace))
        try:
            await pods.labelled(SESSION_LABEL)
        finally:
            await pods.close()
        return f"kubernetes, in the namespace {pods.namespace}"
    return engine.name


async def _image_at_hand(check: Check, engine: Engine, wanted: str | Build | None) -> str | None:
    """None if a start would first have to fetch it."""
    if not isinstance(engine, DockerEngine):
        name = await engine.prepare(wanted)  # only Docker's has an effect
        if engine.shares_disk:
            check.ok(name)
            return name
        check.notify(Notice("note", f"{name} was not tried, since a node would pull it"))
        return None
    name = image_name(wanted)
    if name == HOST_IMAGE:
        check_host()
    try:
        is_there = Images(engine.daemon, check.notify).exists(empty_image() if name == HOST_IMAGE else name)
    except DOCKER_ERRORS as error:
        raise MurError("E-ENG-002", f"cannot look for the image {name}: {explain(error)}") from None
    if is_there:
        check.ok(name)
        return name
    check.notify(Notice("note", f"{name} is not here yet, so no sandbox was tried", "the first run gets it"))
    return None


async def _start(engine: Engine, capsule: Capsule, layout: Layout, image: str) -> None:
    """With the capsule's limits, but none of its files. Docker would store a `Content` in the home folder."""
    if isinstance(engine, DockerEngine):
        engine.removes_orphans = False
    plan = SandboxPlan(layout.session_id, capsule.with_only_network([]), engine, image, Secrets(), lambda _: None)
    mounts = host_mounts() if image == HOST_IMAGE else []
    sandbox = SandboxCore(plan, Filesystem(mounts, PurePosixPath("/tmp"), capsule.folder, {}), lambda _: None)
    sandbox.spec = replace(sandbox.spec, mounts=tuple(each for each in mounts if not isinstance(each, Content)))
    try:
        await sandbox.start()
    finally:
        await sandbox.close()
