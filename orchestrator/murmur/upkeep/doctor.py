"""`mur doctor`: checks what a launch needs, with the launch's own checks, and changes nothing."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from murmur.a2a.access import token_from_environment
from murmur.a2a.listener import open_port
from murmur.artifacts.resolve import check_artifacts
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import DOCKER_ERRORS
from murmur.errors import MurError, Notice
from murmur.locations import murmur_home
from murmur.manifest.capsule import MANIFEST_FILE, Capsule, MissingVariableError, bare_capsule, load_capsule
from murmur.manifest.model import model_settings
from murmur.manifest.support import check_support
from murmur.network.entries import DEFAULT_PORTS
from murmur.network.hosts import is_loopback, normalize_host
from murmur.placeholders import is_absent
from murmur.sandbox.credentials import capsule_secrets
from murmur.secrets import Secrets
from murmur.session.preflight import preflight_checks
from murmur.telemetry.stack.containers import StackContainers, check_ports
from murmur.telemetry.stack.plan import StackPlan, plan_stack
from murmur.telemetry.stack.probes import is_listening
from murmur.upkeep.engine_check import check_engine
from murmur.upkeep.findings import Check, Finding

_NO_INFERENCE = "E-RUN-004"  # `mur exec` and `mur shell` need none


async def run_checks(path: Path | None, *, env_file: bool) -> list[Finding]:
    """Runs every check, and returns the findings with secrets masked.

    With no `path`, it checks the current folder's manifest if there is one.
    """
    manifest, keys, home, ports = Check("manifest"), Check("keys"), Check("home"), Check("ports")
    secrets = Secrets()
    with keys.catching_errors():
        token_from_environment()
    if capsule := _load(manifest, path, env_file):
        with keys.catching_errors():
            secrets = capsule_secrets(capsule)
        _check_manifest(manifest, keys, capsule)
        _check_model(keys, ports, capsule)
        _check_own_port(ports, capsule)
    _check_home(home)
    with home.catching_errors():
        _check_stack_ports(ports, plan_stack(home.notify))
    home.ok(str(murmur_home()))
    checks = [manifest, keys, home, *await check_engine(capsule or bare_capsule("doctor"), secrets), ports]
    return [finding.masked(secrets) for check in checks for finding in check.findings]


def _load(check: Check, path: Path | None, env_file: bool) -> Capsule | None:
    if not path and is_absent(Path(MANIFEST_FILE)):
        check.notify(Notice("note", f"there is no {MANIFEST_FILE} here, so only this machine is checked"))
        return None
    with check.catching_errors():
        return load_capsule(path or Path(MANIFEST_FILE), check.notify, env_file=env_file)
    return None


def _check_manifest(check: Check, keys: Check, capsule: Capsule) -> None:
    steps: list[Callable[[], object]] = [
        lambda: check_support(capsule, check.notify, launching=True),
        *preflight_checks(capsule, check.notify).values(),
        lambda: check_artifacts(capsule, check.notify),
    ]
    for step in steps:
        with check.catching_errors():
            try:
                step()
            except MissingVariableError as error:
                keys.fail(error)
            except MurError as error:
                if error.code == _NO_INFERENCE:
                    check.warn(error)
                elif not keys.has_message(error.message):
                    raise
    check.ok(f"{capsule.document.path}: {capsule.manifest.name} v{capsule.manifest.version}")


def _check_model(keys: Check, ports: Check, capsule: Capsule) -> None:
    try:
        model = model_settings(capsule)
    except MurError:
        return  # the preflight checks have reported it
    url = urlsplit(model.endpoint if model else "")
    if model and not model.api_key and url.scheme == "https":
        keys.notify(capsule.warning(("inference",), "has no api_key", "a hosted model needs `api_key: ${NAME}`"))
    else:
        keys.ok("the model's key is set, and was not tried" if model and model.api_key else "none is missing")
    if url.hostname and is_loopback(normalize_host(url.hostname)):
        if is_listening(url.hostname, url.port or DEFAULT_PORTS[url.scheme]):
            ports.ok(f"a server listens at {url.netloc}, the model's endpoint")
        else:
            hint = "start the model's server, or correct inference.endpoint"
            ports.fail(MurError("E-RUN-007", f"nothing listens at {url.netloc}, the model's endpoint", hint))


def _check_own_port(check: Check, capsule: Capsule) -> None:
    if port := capsule.manifest.network.internal_port:
        with check.catching_errors():
            open_port("127.0.0.1", port).close()
            check.ok(f"{port} is free for the capsule")


def _check_stack_ports(check: Check, stack: StackPlan) -> None:
    """Warns of each busy port of `mur observe`. That is no failure: it may be the user's own collector."""
    try:
        with closing(Daemon.connect()) as daemon:
            containers = StackContainers(daemon, stack, check.notify)
            stopped = [each for each in stack.containers if not containers.is_running(each)]
    except (MurError, *DOCKER_ERRORS):
        return  # with no Docker there is no stack
    are_free = True
    for container in stopped:
        try:
            check_ports(container)
        except MurError as error:
            check.warn(error)
            are_free = False
    if are_free:
        check.ok("those of `mur observe` are free" if stopped else "`mur observe` is running")


def _check_home(check: Check) -> None:
    home = murmur_home()
    nearest = next(folder for folder in (home, *home.parents) if os.path.lexists(folder))
    hint = f'if a run under sudo made it, `sudo chown -R "$USER" {home}`' if nearest == home else None
    for folder in (nearest, *filter(os.path.isdir, sorted(home.glob("*")))):
        if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
            check.fail(MurError("E-IO-002", f"{folder} is not a folder that you can write to", hint))
