"""`mur doctor`'s checks of the engine. They build nothing, pull nothing and leave nothing behind."""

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
from murmur.sandbox.engine_support import check_engine_support
from murmur.sandbox.spec import SandboxPlan, wanted_image
from murmur.secrets import Secrets
from murmur.upkeep.findings import Check
from murmur.workspace.layout import Layout
from murmur.workspace.workspace import Filesystem


async def check_engine(capsule: Capsule, secrets: Secrets) -> list[Check]:
    """Checks the engine, the image and a sandbox's start. Each check runs only if those before it have passed."""
    engine_check, image_check, sandbox_check = checks = [Check("engine"), Check("image"), Check("sandbox")]
    layout = Layout.plan(capsule, None)
    section = capsule.manifest.sandbox
    with engine_check.catching_errors(), closing(await open_engine(section, engine_check.notify)) as engine:
        check_engine_support(capsule, engine, engine_check.notify)
        engine_check.ok(await _describe_engine(engine))
        with image_check.catching_errors():
            image = await _available_image(image_check, engine, wanted_image(capsule, secrets))
            for name, service in section.services.items():
                _check_service_image(image_check, engine, name, service.image)
            with sandbox_check.catching_errors():
                if image:
                    await _start_empty_sandbox(sandbox_check, engine, capsule, layout, image)
                    sandbox_check.ok("one started, and its runtime answered")
    return checks


async def _describe_engine(engine: Engine) -> str:
    """Names the engine for the report. A cluster is also asked to list Pods, which tests our access."""
    if isinstance(engine, DockerEngine):
        return f"docker {engine.daemon.info.get('ServerVersion')} at {engine.daemon.address}"
    if engine.name == "kubernetes":
        from murmur.engines.kubernetes.api import Pods, load_access  # slow to load, and rarely needed
        from murmur.engines.kubernetes.settings import read_settings

        pods = Pods(*await load_access(read_settings().namespace))
        try:
            await pods.labelled(SESSION_LABEL)
        finally:
            await pods.close()
        return f"kubernetes, in the namespace {pods.namespace}"
    return engine.name


async def _available_image(check: Check, engine: Engine, wanted: str | Build | None) -> str | None:
    """The image's name, or None if a start would first have to pull or build it."""
    if not isinstance(engine, DockerEngine):
        name = await engine.prepare(wanted)  # on these engines, it only checks the name
        if engine.shares_disk:
            check.ok(name)
            return name
        check.notify(Notice("note", f"{name} was not tried, since a node would pull it"))
        return None
    name = image_name(wanted)
    if name == HOST_IMAGE:
        check_host()
    if _has_image(check, engine, name):
        check.ok(name)
        return name
    check.notify(Notice("note", f"{name} is not here yet, so no sandbox was tried", "the first run gets it"))
    return None


def _check_service_image(check: Check, engine: Engine, service: str, image: str) -> None:
    """Says whether the engine has a service's image. The service is not started."""
    subject = f"{image}, for the service {service},"
    if not isinstance(engine, DockerEngine):
        check.notify(Notice("note", f"{subject} was not tried, since a node would pull it"))
    elif _has_image(check, engine, image):
        check.notify(Notice("note", f"{subject} is here"))
    else:
        check.notify(Notice("note", f"{subject} is not here yet", "the first run gets it"))


def _has_image(check: Check, engine: DockerEngine, name: str) -> bool:
    try:
        return Images(engine.daemon, check.notify).exists(empty_image() if name == HOST_IMAGE else name)
    except DOCKER_ERRORS as error:
        raise MurError("E-ENG-002", f"cannot look for the image {name}: {explain(error)}") from None


async def _start_empty_sandbox(check: Check, engine: Engine, capsule: Capsule, layout: Layout, image: str) -> None:
    """Starts and stops a sandbox with the capsule's limits, but none of its files.

    `Content` mounts are left out too, since Docker would store them in the home folder.
    """
    if isinstance(engine, DockerEngine):
        engine.removes_orphans = False
    plan = SandboxPlan(layout.session_id, capsule.with_only_network([]), engine, image, Secrets(), check.notify)
    mounts = host_mounts() if image == HOST_IMAGE else []
    sandbox = SandboxCore(plan, Filesystem(mounts, PurePosixPath("/tmp"), capsule.folder, {}), lambda _: None)
    sandbox.spec = replace(sandbox.spec, mounts=tuple(each for each in mounts if not isinstance(each, Content)))
    try:
        await sandbox.start()
    finally:
        await sandbox.close()
