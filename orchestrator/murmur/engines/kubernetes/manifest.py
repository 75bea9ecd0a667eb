"""Translates a spec into a Pod's manifest."""

from murmur.engines.bootstrap import program_command
from murmur.engines.contract import SESSION_LABEL, Bind, Blank, Content, Spec
from murmur.engines.kubernetes.api import CONTAINER, Json
from murmur.engines.kubernetes.settings import Settings

USER = (1000, 1000)
INSTANCE_LABEL = "murmur.instance"
LOCK_CONTAINER = "network-lock"

_RESTRICTED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
# A Pod's output is always written to its node's log, and here that is the channel.
_NO_LOG_SHIPPING = {"fluentbit.io/exclude": "true", "co.elastic.logs/enabled": "false"}


def pod_name(session_id: str) -> str:
    return "murmur-" + "".join(each if each.isascii() and each.isalnum() else "-" for each in session_id.lower())


def pod_manifest(spec: Spec, command: list[str], settings: Settings) -> Json:
    """The Pod for a sandbox. With the network lock on, an init container first closes the Pod's network."""
    files, mounts = _mounts(spec)
    limits = {"memory": str(spec.limits.memory_bytes), "cpu": f"{spec.limits.cpu_percent * 10}m"}
    image = {"image": spec.image, "imagePullPolicy": settings.image_pull_policy, "workingDir": "/"}
    shared = image | {"resources": {"limits": limits, "requests": settings.requests}}
    sandbox: Json = {"name": CONTAINER, "command": command, "securityContext": _RESTRICTED, "volumeMounts": mounts}
    sandbox |= {"stdin": True, "stdinOnce": True}  # stdin closes when this process ends, even if it is killed
    lock = {
        "name": LOCK_CONTAINER,
        "command": program_command("netlock"),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": _RESTRICTED
        | {"runAsUser": 0, "runAsNonRoot": False, "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}},
    }
    from_annotations = [{"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{name}']"}} for name in files]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(spec.session_id),
            "labels": {SESSION_LABEL: spec.session_id[:63].rstrip("-_."), INSTANCE_LABEL: settings.instance},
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
            "initContainers": [shared | lock] if settings.network_lock else [],
            "containers": [shared | sandbox],
            "volumes": [
                {"name": "workspace", "emptyDir": {"sizeLimit": str(spec.limits.workdir_bytes)}},
                {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": str(spec.limits.memory_bytes // 2)}},
                {"name": "blank", "emptyDir": {}},
                {"name": "files", "downwardAPI": {"items": from_annotations}},
            ],
            "runtimeClassName": spec.runtime or settings.runtime_class_name,
            "priorityClassName": settings.priority_class_name,
            "imagePullSecrets": settings.image_pull_secrets,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "affinity": settings.affinity,
        },
    }


def _mounts(spec: Spec) -> tuple[dict[str, str], list[Json]]:
    """Returns the annotations that carry small files, and the volume mounts. The workdir becomes an empty volume."""
    files: dict[str, str] = {}
    mounts: list[Json] = [{"name": "tmp", "subPath": each[1:], "mountPath": each} for each in spec.temp_folders]
    for index, mount in enumerate(spec.mounts):
        volume: Json
        match mount:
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
