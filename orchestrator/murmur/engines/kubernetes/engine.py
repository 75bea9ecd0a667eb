"""The Kubernetes engine, which runs each sandbox as a Pod."""

import asyncio
import contextlib
import os
from pathlib import Path

from kubernetes_asyncio.client import Configuration

from murmur.engines.contract import HOST_IMAGE, SESSION_LABEL, Build, Spec
from murmur.engines.kubernetes import canary, status
from murmur.engines.kubernetes.api import Json, Pods, load_access
from murmur.engines.kubernetes.manifest import INSTANCE_LABEL, REPLICA_LABEL, USER, pod_manifest, pod_name
from murmur.engines.kubernetes.pod import Pod
from murmur.engines.kubernetes.settings import Settings, read_settings
from murmur.engines.replica import current_replica
from murmur.errors import MurError, Notice, Notify
from murmur.network.streams import Dial

# The limits that a Pod has no field for. The first two are a setting of its node's kubelet.
UNSUPPORTED_LIMITS = ("cgroup_pids_max", "max_processes", "cgroup_io_bytes_per_sec")


class KubernetesEngine:
    """The `Engine` for a cluster. It shares no disk with the host, and it builds no images."""

    name = "kubernetes"
    user = USER
    shares_disk = False

    def __init__(self, settings: Settings, access: Configuration, namespace: str, notify: Notify) -> None:
        self._settings = settings
        self._access = access
        self._namespace = namespace
        self._notify = notify

    @classmethod
    async def connect(cls, notify: Notify) -> "KubernetesEngine":
        settings = read_settings()
        if not settings.network_lock and not canary.own_address():
            message = "the network lock cannot be turned off outside the cluster: no canary could be reached"
            raise MurError("E-CAP-003", message, "remove networkLock from MURMUR_KUBERNETES")
        return cls(settings, *await load_access(settings.namespace), notify)

    async def prepare(self, image: str | Build | None, folder: Path | None = None) -> str:
        image = image or os.environ.get("MURMUR_IMAGE")
        if isinstance(image, str) and image and image != HOST_IMAGE:
            return image
        problem = "has no default image"
        if image:
            problem = f"refuses {'sandbox.dockerfile' if isinstance(image, Build) else 'the image `host`'}"
        hint = "push an image, such as images/sandbox, and name it in sandbox.image or MURMUR_IMAGE"
        raise MurError("E-ENG-002", f"the kubernetes engine {problem}", hint)

    async def start(self, spec: Spec, command: list[str]) -> Pod:
        if spec.user and not self._settings.allow_root:
            hint = "remove it, or set the chart's sandbox.allowRoot, which is allowRoot in MURMUR_KUBERNETES"
            raise MurError("E-ENG-003", "this deployment refuses sandbox.user: its Pod would start as root", hint)
        if unapplied := [key for key in UNSUPPORTED_LIMITS if key in spec.limits.written]:
            self._notify(Notice("warning", f"kubernetes cannot apply {', '.join(unapplied)} of capabilities.resources"))
        pod = Pod(Pods(self._access, self._namespace), pod_name(spec.session_id), self._notify)
        sweeping = asyncio.create_task(self.sweep())
        try:
            sent_bytes = await spec.storage.size() if spec.storage else 0
            await pod.start(self._manifest(spec, command, sent_bytes), self._settings.start_seconds, spec.storage)
            await sweeping
        except BaseException:
            sweeping.cancel()
            await pod.stop()
            raise
        return pod

    async def verify(self, dial: Dial) -> None:
        if address := canary.own_address():
            await canary.check_closed(address, dial)

    async def sweep(self, *, whole_instance: bool = False) -> None:
        """Deletes the Pods that no session uses, but for those of other replicas.

        With `whole_instance`, it deletes every Pod of this deployment. That is for its one server, as it starts.
        """
        pods = Pods(self._access, self._namespace)
        delete_all = whole_instance and self._settings.instance != Settings().instance
        selector = f"{SESSION_LABEL},{INSTANCE_LABEL}={self._settings.instance}"
        if not delete_all:
            selector += f",{REPLICA_LABEL}={replica}" if (replica := current_replica.get()) else f",!{REPLICA_LABEL}"
        try:
            with contextlib.suppress(MurError):
                for pod in await pods.labelled(selector):
                    if delete_all or status.is_left_over(pod):
                        await pods.delete(pod["metadata"]["name"])
        finally:
            await pods.close()

    async def delete_pods_of(self, replica: str) -> None:
        """Deletes every Pod of a replica that is dead. Raises MurError."""
        pods = Pods(self._access, self._namespace)
        try:
            for pod in await pods.labelled(f"{SESSION_LABEL},{REPLICA_LABEL}={replica}"):
                await pods.delete(pod["metadata"]["name"])
        finally:
            await pods.close()

    def close(self) -> None:
        pass

    def _manifest(self, spec: Spec, command: list[str], sent_bytes: int) -> Json:
        return pod_manifest(spec, command, self._settings, sent_bytes)
