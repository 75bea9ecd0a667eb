"""The stack's containers, network and volumes in Docker. These calls block."""

import hashlib
import io
import tarfile
from contextlib import suppress
from typing import Any

from docker.errors import APIError, NotFound
from docker.types import LogConfig

from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import explain
from murmur.engines.docker.images import Images
from murmur.errors import MurError, Notice, Notify
from murmur.manifest.config import global_config
from murmur.telemetry.stack.plan import PORT_SETTINGS, STACK_LABEL, Container, StackPlan
from murmur.telemetry.stack.probes import is_listening

PLAN_LABEL = "murmur.plan"
STOP_SECONDS = 10


class StackContainers:
    """Starts and removes the stack's containers, network and volumes."""

    def __init__(self, daemon: Daemon, plan: StackPlan, notify: Notify) -> None:
        self._api = daemon.api
        self._images = Images(daemon, notify)
        self._plan = plan
        self._notify = notify

    def is_running(self, container: Container) -> bool:
        found = self._find(container)
        return bool(found and found["State"]["Running"])

    def start(self, container: Container) -> None:
        """Starts a container, unless it already runs as planned or Compose started it.

        Any other container of ours with that name is replaced. Its data is kept.
        """
        found, digest = self._find(container), _digest(container)
        if found and found["State"]["Running"]:
            if found["Config"]["Labels"].get(PLAN_LABEL, digest) == digest:
                return
        else:
            check_ports(container)  # before a download that may take minutes
        self._pull(container)
        self.remove(container)
        check_ports(container)
        self._notify(Notice("note", f"starting {container.name} from {container.image}"))
        created = self._create(container)
        try:
            # Copied rather than mounted: the image's user may not be able to read where mur is installed.
            self._api.put_archive(created, "/", _archive(container))
            self._api.start(created)
        except APIError as error:
            self._api.remove_container(created, force=True, v=True)
            for inner, (_, port) in container.ports.items():
                if f":{port}" in explain(error):
                    raise _port_in_use(container, inner) from None
            raise

    def log_tail(self, container: Container) -> str:
        """The container's last lines of output, indented for an error message."""
        lines = self._api.logs(container.name, tail=5).decode(errors="replace").splitlines()
        return "".join(f"\n  | {line}" for line in lines)

    def remove(self, container: Container) -> None:
        if found := self._find(container):
            self._api.stop(found["Id"], timeout=STOP_SECONDS)  # Tempo writes out what it holds in memory
            self._api.remove_container(found["Id"], v=True)

    def remove_network(self) -> None:
        with suppress(NotFound):
            self._api.remove_network(self._plan.network)

    def remove_volumes(self, container: Container) -> None:
        for name in container.volumes:
            with suppress(NotFound):
                self._api.remove_volume(name)

    def _find(self, container: Container) -> dict[str, Any] | None:
        try:
            found: dict[str, Any] = self._api.inspect_container(container.name)
        except NotFound:
            return None
        if STACK_LABEL not in (found["Config"]["Labels"] or {}):
            hint = f"rename it, or give the stack another name with observe.stack in {global_config()}"
            raise MurError("E-OBS-003", f"there is a container named {container.name} that is not mur's", hint)
        return found

    def _pull(self, container: Container) -> None:
        try:
            self._images.prepare(container.image)
        except MurError as error:
            hint = f"check the connection, or name a mirror's copy with observe.{container.service}_image"
            raise MurError(error.code, error.message, f"{hint} in {global_config()}") from None

    def _create(self, container: Container) -> str:
        api, network = self._api, self._plan.network
        try:
            api.inspect_network(network)
        except NotFound:
            api.create_network(network, check_duplicate=True, labels=dict(container.labels))
        created = api.create_container(
            container.image,
            command=list(container.command) or None,
            name=container.name,
            environment=dict(container.environment),
            labels={**container.labels, PLAN_LABEL: _digest(container)},
            ports=list(container.ports),
            use_config_proxy=False,  # Grafana would ask the proxy for Tempo
            host_config=api.create_host_config(
                binds=[f"{name}:{target}" for name, target in container.volumes.items()],
                port_bindings={f"{inner}/tcp": outer for inner, outer in container.ports.items()},
                network_mode=network,
                log_config=LogConfig(type="json-file", config={"max-size": "10m"}),
            ),
            networking_config={"EndpointsConfig": {network: {"Aliases": [container.service]}}},
        )
        return str(created["Id"])


def check_ports(container: Container) -> None:
    """Raises MurError if a host port that the container needs is in use."""
    for inner, (address, port) in container.ports.items():
        if is_listening(address, port):
            raise _port_in_use(container, inner)


def _port_in_use(container: Container, inner: int) -> MurError:
    message = f"port {container.ports[inner][1]}, which {container.service.title()} needs, is in use"
    return MurError("E-OBS-002", message, f"free it, or set observe.{PORT_SETTINGS[inner]} in {global_config()}")


def _digest(container: Container) -> str:
    return hashlib.sha256(repr(container).encode()).hexdigest()[:16]


def _archive(container: Container) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in container.files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
