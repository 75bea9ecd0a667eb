"""Loads and checks the capsules that a server hosts, so that a broken one fails before the port answers."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from murmur.agent.conversation.prompt import system_prompt
from murmur.agent.tools.artifacts import load_artifacts
from murmur.drivers.builtin import open_driver
from murmur.engines.build_context import copied_paths
from murmur.engines.choice import open_engine
from murmur.locations import SESSIONS_FOLDER
from murmur.manifest.capsule import Capsule, load_capsule
from murmur.manifest.support import check_support
from murmur.sandbox.credentials import capsule_secrets
from murmur.sandbox.engine_support import check_engine_support
from murmur.sandbox.spec import wanted_image
from murmur.serve.logs import notifier
from murmur.serve.settings import Settings
from murmur.session.preflight import preflight_checks

QUEUE_DEPTH = 8
_CHECKS_OF_AN_AGENT = ("model", "prompt", "peers", "driver", "script")


def load_capsules(paths: Sequence[Path], settings: Settings) -> list[Capsule]:
    """Loads the manifests, with the options of `mur serve`. Raises MurError for one that cannot be served."""
    capsules: dict[str, Capsule] = {}
    for path in paths:
        capsule = load_capsule(path, notifier())
        name = capsule.manifest.name
        if other := capsules.get(name):
            raise capsule.error("E-MAN-003", ("name",), f"is also the name in {other.document.path}", "rename one")
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise capsule.error("E-MAN-003", ("name",), "cannot be part of a URL", "use letters, digits and . _ -")
        if capsule.manifest.lifecycle.task_acceptance == "none" and not settings.sandboxes:
            key = ("lifecycle", "task_acceptance")
            raise capsule.error("E-MAN-003", key, "is none, so nobody could call it", "remove it to serve the capsule")
        if not (capsule.manifest.inference or capsule.manifest.external_agent or settings.sandboxes):
            hint = "add an `inference` block, or pass --sandboxes to offer the manifest as a template"
            raise capsule.error("E-RUN-004", ("inference",), "is absent, so there is no agent to serve", hint)
        _check_exposure(capsule, settings)
        capsule = capsule.amended("sandbox", engine=settings.engine) if settings.engine else capsule
        capsules[name] = replace(capsule.on_free_ports(), sessions=settings.sessions.resolve())
    return list(capsules.values())


def takes_tasks(capsule: Capsule, settings: Settings) -> bool:
    """Whether a manifest is served over A2A. With `--sandboxes`, one that has no agent is only a template."""
    manifest = capsule.manifest
    has_agent = bool(manifest.inference or manifest.external_agent) and manifest.lifecycle.task_acceptance != "none"
    return has_agent or not settings.sandboxes


async def prepare(capsule: Capsule, *, with_agent: bool) -> None:
    """Pulls or builds a capsule's image, and raises MurError for whatever would keep all its sessions from starting."""
    notify = notifier(capsule=capsule.manifest.name)
    check_support(capsule, notify, launching=with_agent)
    if with_agent:
        if not capsule.manifest.external_agent:
            await open_driver(capsule, lambda _: None).close()
        system_prompt(capsule, None, (await load_artifacts(capsule, notify)).artifacts)
    for subject, check in preflight_checks(capsule, notify).items():
        # A mount's source may appear later, so each start looks for it.
        if subject != "mounts" and (with_agent or subject not in _CHECKS_OF_AN_AGENT):
            check()
    with closing(await open_engine(capsule.manifest.sandbox, notify)) as engine:
        check_engine_support(capsule, engine, notify)
        await engine.prepare(wanted_image(capsule, capsule_secrets(capsule)))


def as_served(capsule: Capsule, settings: Settings) -> Capsule:
    """Returns a capsule with the lifecycle that it has by default under `mur serve`."""
    defaults = {
        "task_acceptance": "queue",
        "queue_depth": QUEUE_DEPTH,
        "after_task": "sleep",
        "conversation": "threaded",
        "input_timeout_secs": settings.idle_seconds,  # or a question that nobody answers would hold a session for good
    }
    written = capsule.manifest.lifecycle.model_fields_set
    return capsule.amended("lifecycle", **{key: value for key, value in defaults.items() if key not in written})


def _check_exposure(capsule: Capsule, settings: Settings) -> None:
    """Raises MurError if a mount or a Dockerfile would show a sandbox the tokens, or other callers' sessions."""
    sandbox = capsule.manifest.sandbox
    shown = [("mounts", capsule.path(mount.source)) for mount in sandbox.mounts]
    shown += [("dockerfile", path) for path in copied_paths(capsule)]
    hidden_anyway = (capsule.folder / SESSIONS_FOLDER).resolve()
    for flag, private in (("--sessions", settings.sessions), ("--tokens", settings.tokens)):
        for key, path in shown:
            if private and private.resolve() != hidden_anyway and private.resolve().is_relative_to(path.resolve()):
                problem = f"would show {private} to every sandbox"
                raise capsule.error("E-CAP-002", ("sandbox", key), problem, f"give {flag} a place outside {path}")
