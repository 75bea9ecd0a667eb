"""From a manifest to what an engine and the runtime are asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from murmur.engines.build_context import capsule_build
from murmur.engines.contract import HOST_IMAGE, Build, Content, Engine, Limits, Spec
from murmur.engines.seccomp import seccomp_programs
from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.network.host_secrets import HostSecret
from murmur.network.hosts import HOSTNAME
from murmur.network.loopback import RELAY_ADDRESS, Loopback
from murmur.network.steps import POLICY_ONLY, GateSteps
from murmur.sandbox.accounts import account_files
from murmur.sandbox.time_zone import zone_files
from murmur.secrets import Secrets
from murmur.workspace.layout import WORKSPACE
from murmur.workspace.protected_paths import private_paths
from murmur.workspace.workspace import Filesystem
from murmur_sandbox.protocol import Configure


@dataclass(frozen=True)
class SandboxPlan:
    """What a sandbox is started from. Its policy and its limits are the capsule's."""

    name: str  # what the engine knows it by
    capsule: Capsule
    engine: Engine
    image: str
    secrets: Secrets
    notify: Notify
    steps: GateSteps = POLICY_ONLY
    host_secrets: Sequence[HostSecret] = ()


def wanted_image(capsule: Capsule, secrets: Secrets, workdir: Path | None = None) -> str | Build | None:
    """The image that the manifest names, or how to build it. None is the engine's default."""
    sandbox = capsule.manifest.sandbox
    if sandbox.dockerfile:
        return capsule_build(capsule, secrets, private_paths(capsule, secrets, workdir))
    return sandbox.image


def generated_files(
    plan: SandboxPlan, filesystem: Filesystem, loopback: Loopback, trusted: Mapping[str, bytes]
) -> dict[str, bytes]:
    """The files that a sandbox gets in place of its image's, by their paths."""
    files = {path: text.encode() for path, text in loopback.files.items()}
    if plan.capsule.manifest.sandbox.user:
        return {**files, **trusted, **zone_files()}
    # Codex gives its model the shell that is named here, and falls back on sh by itself.
    shell = "/bin/bash" if plan.capsule.manifest.external_agent else "/bin/sh"
    accounts = account_files(plan.engine.user, filesystem.variables.get("HOME", "/tmp"), shell)
    files |= {path: text.encode() for path, text in accounts.items()}
    if plan.engine.name != "kubernetes":  # a Pod's spec takes only small files of text
        files |= {**trusted, **({} if plan.image == HOST_IMAGE else zone_files())}
    return files


def sandbox_spec(plan: SandboxPlan, filesystem: Filesystem, files: Mapping[str, bytes]) -> Spec:
    """`files` become mounts. In a writable root the runtime writes them, so that a package can replace one."""
    sandbox, resources = plan.capsule.manifest.sandbox, plan.capsule.manifest.capabilities.resources
    generated = [
        Content(PurePosixPath(path), data)
        for path, data in files.items()
        if not sandbox.user or any(PurePosixPath(path).is_relative_to(each.target) for each in filesystem.mounts)
    ]
    by_target = {mount.target: mount for mount in (*filesystem.mounts, *generated)}
    limits = Limits(
        memory_bytes=resources.cgroup_memory_bytes,
        processes=resources.process_limit,
        cpu_percent=resources.cgroup_cpu_percent,
        io_bytes_per_sec=resources.cgroup_io_bytes_per_sec,
        written=frozenset(resources.model_fields_set),
        workdir_bytes=resources.workdir_max_bytes,
    )
    ordered = tuple(by_target[target] for target in sorted(by_target))
    spec = Spec(plan.name, plan.image, HOSTNAME, ordered, limits, filesystem.disk, sandbox.runtime, sandbox.user)
    return replace(spec, keeps_image_temp=filesystem.in_image)


def runtime_settings(
    plan: SandboxPlan, filesystem: Filesystem, loopback: Loopback, spec: Spec, files: Mapping[str, bytes]
) -> Configure:
    mounted = {str(each.target) for each in spec.mounts}
    resources = plan.capsule.manifest.capabilities.resources
    rlimits = {
        "RLIMIT_NOFILE": resources.max_open_files,
        "RLIMIT_FSIZE": resources.max_file_size_bytes,
        "RLIMIT_CPU": resources.cpu_seconds,
        "RLIMIT_CORE": 0,
        "RLIMIT_DATA": resources.memory_bytes,
    }
    return Configure(
        cwd=str(filesystem.cwd),
        listeners=[(listener.address, listener.port) for listener in loopback.listeners],
        nameserver=str(RELAY_ADDRESS),
        rlimits={name: value for name, value in rlimits.items() if value is not None},
        mount_points=[
            str(each.target) for each in spec.mounts if filesystem.verify_mounts and WORKSPACE in each.target.parents
        ],
        temp_folders=spec.temp_folders,
        processes=spec.limits.processes,
        seccomp=seccomp_programs(),
        user=spec.user,
        files={path: data for path, data in files.items() if spec.user and path not in mounted},
    )
