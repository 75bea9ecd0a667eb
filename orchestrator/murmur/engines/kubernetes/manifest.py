"""Translates a spec into a Pod's manifest."""

import os

from murmur.engines.bootstrap import PYTHON_VOLUME, STORAGE_VOLUME, copy_python_command, keeper_command, program_command
from murmur.engines.contract import SESSION_LABEL, Bind, Blank, Content, Spec, Stored
from murmur.engines.kubernetes.api import CONTAINER, Json
from murmur.engines.kubernetes.settings import Settings
from murmur.engines.replica import current_replica
from murmur_sandbox.protocol import ROOT_CAPABILITIES

USER = (1000, 1000)
INSTANCE_LABEL = "murmur.instance"
REPLICA_LABEL = "murmur.replica"
LOCK_CONTAINER = "network-lock"
PYTHON_CONTAINER = "copy-python"
FILL_CONTAINER = "fill-storage"
KEEPER_CONTAINER = "storage"

_RESTRICTED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
_AS_ROOT = _RESTRICTED | {"runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": False}
_LOCKING = _AS_ROOT | {"capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}}
_SEVERAL_USERS = _AS_ROOT | {
    "readOnlyRootFilesystem": False,
    "capabilities": {"drop": ["ALL"], "add": list(ROOT_CAPABILITIES)},
}
_PYTHON_MOUNT = {"name": "python", "mountPath": PYTHON_VOLUME}
_PYTHON_AND_LOG_BYTES = 128 << 20
_INTERACTIVE = {"stdin": True, "stdinOnce": True}  # stdin closes when this process ends, even if it is killed
_KEEPER_RESOURCES = {"limits": {"memory": "512Mi", "cpu": "1"}, "requests": {"memory": "32Mi", "cpu": "10m"}}
# A Pod's output is always written to its node's log, and here that is the channel.
_NO_LOG_SHIPPING = {"fluentbit.io/exclude": "true", "co.elastic.logs/enabled": "false"}


def pod_name(session_id: str) -> str:
    return "murmur-" + "".join(each if each.isascii() and each.isalnum() else "-" for each in session_id.lower())


def pod_manifest(spec: Spec, command: list[str], settings: Settings, sent_bytes: int = 0) -> Json:
    """The Pod for a sandbox. Its storage, if it has any, starts with `sent_bytes`."""
    files, mounts = _mounts(spec)
    # An eviction would lose the work in a storage, so there the host's own check of the limit has to come first.
    room = 2 * (sent_bytes + spec.limits.workdir_bytes) if spec.storage else spec.limits.workdir_bytes
    sandbox = _container(spec, settings, CONTAINER, command, mounts, room) | _INTERACTIVE
    from_annotations = [{"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{name}']"}} for name in files]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(spec.session_id),
            "labels": _labels(spec, settings),
            "annotations": _NO_LOG_SHIPPING | settings.annotations | files,
        },
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "dnsPolicy": "Default",  # its resolv.conf is covered by ours
            "hostname": spec.hostname,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER[0],
                "runAsGroup": USER[1],
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "initContainers": _init_containers(spec, settings),
            "containers": [sandbox, *([_keeper(spec, settings, KEEPER_CONTAINER)] if spec.storage else [])],
            "volumes": [
                {"name": "workspace", "emptyDir": {"sizeLimit": str(room)}},
                {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": str(spec.limits.memory_bytes // 2)}},
                {"name": "blank", "emptyDir": {}},
                {"name": "files", "downwardAPI": {"items": from_annotations}},
                *([{"name": "python", "emptyDir": {}}] if spec.mounts_python else []),
            ],
            "runtimeClassName": spec.runtime or settings.runtime_class_name,
            "priorityClassName": settings.priority_class_name,
            "imagePullSecrets": settings.image_pull_secrets,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "affinity": settings.affinity,
        },
    }


def _labels(spec: Spec, settings: Settings) -> Json:
    labels = {SESSION_LABEL: spec.session_id[:63].rstrip("-_."), INSTANCE_LABEL: settings.instance}
    return labels | ({REPLICA_LABEL: replica} if (replica := current_replica.get()) else {})


def _container(
    spec: Spec, settings: Settings, name: str, command: list[str], mounts: list[Json], room: int = 0
) -> Json:
    """A container with the spec's image, Python, privileges and limits. `room` is the size of the workdir's volume."""
    limits = {"memory": str(spec.limits.memory_bytes), "cpu": f"{spec.limits.cpu_percent * 10}m"}
    requests = settings.requests
    if spec.user:  # it counts the writable root and the workdir together. With no request, all would be reserved
        limits["ephemeral-storage"] = str(room + spec.limits.workdir_bytes + _PYTHON_AND_LOG_BYTES)
        requests = {"ephemeral-storage": "0", **requests}
    return {
        "name": name,
        "image": spec.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": command,
        "workingDir": "/",
        "resources": {"limits": limits, "requests": requests},
        "securityContext": _SEVERAL_USERS if spec.user else _RESTRICTED,
        "volumeMounts": [*mounts, _PYTHON_MOUNT | {"readOnly": True}] if spec.mounts_python else mounts,
    }


def _keeper(spec: Spec, settings: Settings, name: str) -> Json:
    keeper = _container(
        spec, settings, name, keeper_command(spec), [{"name": "workspace", "mountPath": STORAGE_VOLUME}]
    )
    return keeper | _INTERACTIVE | {"resources": _KEEPER_RESOURCES}


def _init_containers(spec: Spec, settings: Settings) -> list[Json]:
    """Those that copy a Python for the others, close the network and fill the storage, each if it is needed."""
    containers = []
    if spec.mounts_python:
        image = settings.python_image or os.environ.get("MURMUR_IMAGE") or spec.image
        copy = _container(spec, settings, PYTHON_CONTAINER, copy_python_command(), [])
        containers.append(copy | {"image": image, "securityContext": _RESTRICTED, "volumeMounts": [_PYTHON_MOUNT]})
    if settings.network_lock:
        lock = _container(spec, settings, LOCK_CONTAINER, program_command("netlock", spec), [])
        containers.append(lock | {"securityContext": _LOCKING})
    if spec.storage:
        containers.append(_keeper(spec, settings, FILL_CONTAINER))
    return [each | {"terminationMessagePolicy": "FallbackToLogsOnError"} for each in containers]


def _mounts(spec: Spec) -> tuple[dict[str, str], list[Json]]:
    """Returns the annotations that carry small files, and the volume mounts. A bind of the workdir is empty."""
    files: dict[str, str] = {}
    mounts: list[Json] = [{"name": "tmp", "subPath": each[1:], "mountPath": each} for each in spec.temp_folders]
    for index, mount in enumerate(spec.mounts):
        volume: Json
        match mount:
            case Stored(_, inner, writable):
                volume = {"name": "workspace", "subPath": inner, "readOnly": not writable}
            case Bind(_, source, writable) if source.is_dir():
                inner = str(source.relative_to(spec.disk))
                volume = {"name": "workspace", "subPath": "" if inner == "." else inner, "readOnly": not writable}
            case Blank():
                volume = {"name": "blank", "subPath": str(index), "readOnly": True}
            case _:  # a file of the host's, such as the trace, is an empty one here
                name = f"murmur.file.{index}"
                files[name] = mount.data.decode() if isinstance(mount, Content) else ""
                volume = {"name": "files", "subPath": name, "readOnly": True}
        mounts.append(volume | {"mountPath": str(mount.target)})
    return files, mounts
