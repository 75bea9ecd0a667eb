"""Describes every grant of a capsule, for `--explain-scope`. It needs no engine and no key, and changes nothing."""

import os
import shlex
from pathlib import Path

from murmur.engines.bubblewrap.engine import UNSUPPORTED_LIMITS
from murmur.engines.contract import HOST_IMAGE, Build
from murmur.manifest.capsule import Capsule
from murmur.manifest.ports import PortMapping
from murmur.manifest.services import Service
from murmur.sandbox.credentials import capsule_secrets
from murmur.sandbox.environment import passed_variables
from murmur.sandbox.spec import wanted_image
from murmur.workspace.git.discovery import can_commit, discover_repositories
from murmur.workspace.layout import WORKSPACE, Layout
from murmur.workspace.protected_paths import ProtectionLevel, protected_paths
from murmur.workspace.views import declared_views, workspace_view

_LEVEL_NAMES = {ProtectionLevel.READ_ONLY: "read-only", ProtectionLevel.HIDDEN: "hidden"}


def explain_scope(capsule: Capsule, workdir: Path | None) -> dict[str, list[str]]:
    """The capsule's grants as lines of text, by heading."""
    manifest, secrets = capsule.manifest, capsule_secrets(capsule)
    grants, sandbox = manifest.capabilities, manifest.sandbox
    image = wanted_image(capsule, secrets) or os.environ.get("MURMUR_IMAGE")
    engine = sandbox.engine or os.environ.get("MURMUR_ENGINE")
    unapplied: tuple[str, ...] = ()
    if not engine and (sandbox.services or sandbox.user):
        engine = "docker"
    if engine == "bubblewrap":
        image, unapplied = sandbox.image or HOST_IMAGE, ("processes", *UNSUPPORTED_LIMITS)
    limits = grants.resources.model_dump(exclude={"max_processes", "cgroup_pids_max"})
    limits |= {"processes": grants.resources.process_limit, "deadline_seconds": grants.limits.deadline_seconds}
    endpoint = manifest.model_setting("endpoint")
    agent = manifest.external_agent
    return {
        **({"agent": [secrets.mask(shlex.join(agent.command or [agent.name, *agent.args]))]} if agent else {}),
        "sandbox": [
            f"engine: {engine or 'docker, else bubblewrap'}",
            f"image: {f'built from {image.dockerfile}' if isinstance(image, Build) else image or 'the default'}",
            *(
                f"its build gets the secret {name}"
                for name in (sandbox.dockerfile.secrets if sandbox.dockerfile else ())
            ),
            *([f"runtime: {sandbox.runtime}"] if sandbox.runtime else []),
            *([f"user: {sandbox.user}, with a writable root file system"] if sandbox.user else []),
            *([f"user of set-up: {sandbox.setup.user}"] if sandbox.setup.user else []),
        ],
        "network": [*grants.network.allow, *(f"{name} is pinned to {pin}" for name, pin in sandbox.hosts.items())],
        **({"ports": [_port(each) for each in sandbox.port_mappings]} if sandbox.ports else {}),
        **({"services": [_service(*each) for each in sandbox.services.items()]} if sandbox.services else {}),
        "peers": [f"{name}: {peer.url}" for name, peer in grants.network.peers.items()],
        "tools": [
            *(grants.shell.allow if grants.shell else ()),
            *(f"{each.name} ({each.runtime})" for each in manifest.artifacts if each.runtime in ("tool", "skill")),
        ],
        "hooks": [
            f"{each.name}: {each.capabilities.model_dump_json(exclude_unset=True) if each.capabilities else 'none'}"
            for each in manifest.artifacts
            if each.runtime == "hook"
        ],
        "set-up": [
            *map(secrets.mask_command, sandbox.setup.run),
            *(f"also reaches {each}" for each in sandbox.setup.allow),
        ],
        "secrets": [
            f"{name}: "
            + (f"sent only to {', '.join(each.hosts)}" if each.hosts else f"set-up{' and the agent' * each.agent}")
            for name, each in sandbox.secrets.items()
        ],
        "files": _files(capsule, Layout.plan(capsule, workdir)),
        "variables from the host": list(passed_variables(capsule, secrets)),
        "variables of sandbox.env": list(sandbox.env),
        "limits": [
            f"{name}: " + ("not applied" if name in unapplied else f"{value:,}" if value else "none")
            for name, value in limits.items()
        ],
        "called by the host, not open to commands": [
            *([f"model: {endpoint[1]}"] if endpoint else ["model: the provider whose key is set"] if agent else []),
            *(["the provider's hosted tools"] if manifest.inference and manifest.inference.hosted_tools else []),
            *([f"spans: {spans}"] if (spans := manifest.observability.otel_endpoint) else []),
        ],
    }


def _port(mapping: PortMapping) -> str:
    return f"{mapping.inside}: published on 127.0.0.1, at {mapping.host or 'any free port'}"


def _service(name: str, service: Service) -> str:
    places = ", ".join(f"{name}:{port}" for port in service.port)
    variables = f", with the variables {', '.join(service.env)}" if service.env else ""
    return f"{places}: {service.image}{variables}"


def _files(capsule: Capsule, layout: Layout) -> list[str]:
    views = [workspace_view(capsule, layout), *declared_views(capsule)]
    lines = [f"{view.target}: {'read-write' if view.writable else 'read-only'}, from {view.source}" for view in views]
    found = discover_repositories(layout) if layout.has_user_folder else None
    protected = protected_paths(capsule, layout, capsule_secrets(capsule), ()) + (found.protected if found else [])
    weakest_first = sorted(protected, key=lambda each: each.level)
    covered = {
        view.target / each.path.resolve().relative_to(view.source): _LEVEL_NAMES[each.level]
        for each in weakest_first
        for view in views
        if each.level in _LEVEL_NAMES
        and each.path.resolve().is_relative_to(view.source)
        and (each.reserved or each.path.exists() or each.path.parent == layout.folder)
    }
    if found and found.repository and can_commit(capsule, layout):
        covered[layout.inside(layout.cwd / ".git")] = "a private copy, whose commits come back as mur/<session>"
    lines += [f"{target}: {how}" for target, how in sorted(covered.items())]
    lines += [f"{WORKSPACE / name}: a volume, in place of the host's" for name in capsule.manifest.sandbox.volumes]
    return [line.replace(layout.session_id, "<session>") for line in lines]
