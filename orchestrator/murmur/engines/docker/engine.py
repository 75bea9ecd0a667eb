"""The Docker engine, which runs each sandbox as a container."""

import asyncio
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from docker.errors import APIError

from murmur.engines.bootstrap import PYTHON_VOLUME, keeper_bundle, keeper_command
from murmur.engines.contract import HOST_IMAGE, Build, ImageInfo, NoPythonError, Spec, Storage
from murmur.engines.docker import owners
from murmur.engines.docker.container import Container
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import DOCKER_ERRORS, LEAVE_THE_SNAP, connection_lost, exec_refusal, explain
from murmur.engines.docker.images import Images, empty_image
from murmur.engines.docker.limits import limit_options
from murmur.engines.docker.mounts import mount_options
from murmur.engines.docker.python_volume import PythonVolume
from murmur.engines.docker.storage import KEEPER_OPTIONS, ContainerWithStorage, keeper_image, volume_path
from murmur.errors import MurError, Notify
from murmur.network.streams import Dial
from murmur.progress import working
from murmur.threads import in_thread
from murmur_sandbox.protocol import ROOT_CAPABILITIES

AnyContainer = TypeVar("AnyContainer", bound=Container)


class DockerEngine:
    """The `Engine` for Docker and Podman. Each sandbox is a container with no network."""

    name = "docker"

    def __init__(self, daemon: Daemon, notify: Notify) -> None:
        self.user = (0, 0) if daemon.has_security_option("rootless") else (os.getuid(), os.getgid())
        self.daemon = daemon
        self.shares_disk = True
        self.removes_orphans = True  # whether a start also removes the containers of processes that have died
        self._notify = notify

    @classmethod
    async def connect(cls, notify: Notify) -> "DockerEngine":
        """Raises NoDaemonError if no daemon answers."""
        return cls(await in_thread(Daemon.connect), notify)

    async def prepare(self, image: str | Build | None, folder: Path | None = None) -> str:
        return await in_thread(lambda: self._prepare(image, folder))

    def _prepare(self, image: str | Build | None, folder: Path | None) -> str:
        name = Images(self.daemon, self._notify).prepare(image)
        self.shares_disk &= self.daemon.sees_host_disk(empty_image() if name == HOST_IMAGE else name, folder)
        if name == HOST_IMAGE and not self.shares_disk:
            problem = "the image `host` is this machine's own files, which the Docker daemon cannot see"
            raise MurError("E-ENG-002", problem, "use another image, or a daemon on this machine")
        return name

    async def image_info(self, image: str) -> ImageInfo:
        if image == HOST_IMAGE:
            return ImageInfo(image)
        try:
            config = (await in_thread(lambda: self.daemon.client.images.get(image))).attrs.get("Config") or {}
        except DOCKER_ERRORS as error:
            raise MurError("E-ENG-002", f"Docker cannot describe the image {image}: {explain(error)}") from None
        return ImageInfo(image, *(config.get(key) or None for key in ("User", "WorkingDir", "Entrypoint")))

    async def start(self, spec: Spec, command: list[str]) -> Container:
        if self.daemon.is_podman and spec.runtime not in (None, self.daemon.info.get("DefaultRuntime")):
            hint = f'make it Podman\'s default, with `runtime = "{spec.runtime}"` under [engine] in containers.conf'
            raise MurError("E-ENG-003", f"Podman's API would ignore sandbox.runtime {spec.runtime}", hint)
        name = f"murmur-{spec.session_id}"
        try:
            if not spec.storage:
                return await self._start_sandbox(spec, command, lambda: Container(self.daemon, name, self._notify))
            return await self._start_with_storage(spec, spec.storage, command, name)
        except APIError as error:
            raise self._start_error(spec, explain(error)) from None
        except OSError as error:
            raise connection_lost(explain(error)) from None

    async def _start_with_storage(self, spec: Spec, storage: Storage, command: list[str], name: str) -> Container:
        image = await in_thread(lambda: keeper_image(self.daemon, spec, self._notify))
        settings = self._settings(replace(spec, image=image, mounts=(), user="root"), keeper_command(), lambda _: None)
        settings["HostConfig"] |= KEEPER_OPTIONS
        keeper = await self._start_container(Container(self.daemon, f"{name}-storage", self._notify), settings)
        try:
            keeper.write(keeper_bundle())
            await storage.fill(keeper)
            volume = await in_thread(lambda: volume_path(self.daemon, f"{name}-storage"))
            container = await self._start_sandbox(
                spec, command, lambda: ContainerWithStorage(self.daemon, name, self._notify), volume
            )
        except BaseException:
            await keeper.stop()
            raise
        container.keeper = keeper
        return container

    async def _start_sandbox(
        self, spec: Spec, command: list[str], new: Callable[[], AnyContainer], storage: Path | None = None
    ) -> AnyContainer:
        python = await in_thread(lambda: PythonVolume(self.daemon, spec, self._notify)) if spec.mounts_python else None
        settings = self._settings(spec, command, self._notify, python, storage)
        try:
            return await self._start_container(new(), settings)
        except APIError as error:
            if not python or PYTHON_VOLUME not in explain(error):
                raise
        with working(self._notify, "preparing a Python for this image"):
            await in_thread(python.fill)
        return await self._start_container(new(), settings)

    async def _start_container(self, container: AnyContainer, settings: dict[str, Any]) -> AnyContainer:
        """Raises OSError, and then leaves nothing behind."""
        starting = asyncio.gather(container.start(settings), in_thread(self._remove_orphans))
        starting.add_done_callback(lambda done: done.cancelled() or done.exception())  # or asyncio would log it
        try:
            await asyncio.shield(starting)
        except BaseException:
            # A call that is under way would otherwise create the container after its removal.
            await asyncio.wait([starting], timeout=1.5)
            starting.cancel()
            await container.stop()
            raise
        return container

    async def verify(self, dial: Dial) -> None:
        """Checks nothing, since the container's network namespace is always empty."""

    def close(self) -> None:
        self.daemon.close()

    def _remove_orphans(self) -> None:
        if self.removes_orphans and self.daemon.claim_sweep():
            owners.remove_orphans(self.daemon)

    def _settings(
        self,
        spec: Spec,
        command: list[str],
        notify: Notify,
        python: PythonVolume | None = None,
        storage: Path | None = None,
    ) -> dict[str, Any]:
        """The body of Docker's request to create a container with the spec's image, Python, privileges and mounts."""
        isolation = {
            "NetworkMode": "none",
            "IpcMode": "private",
            "CapDrop": ["ALL"],
            "CapAdd": list(ROOT_CAPABILITIES) if spec.user else [],
            "SecurityOpt": ["no-new-privileges", "label=disable"],  # relabelling would change the user's files
            "ReadonlyRootfs": not spec.user,
            "Binds": [python.bind("ro")] if python else [],
            "Init": False,
            "AutoRemove": True,
            "LogConfig": {"Type": "none"},  # any other would store the channel
            "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},  # in its own, empty network namespace
            "UsernsMode": "host" if self.daemon.has_security_option("userns") else None,  # files stay the user's
            "Runtime": spec.runtime,
        }
        limits = limit_options(self.daemon, spec, notify)
        return {
            "Image": empty_image() if spec.image == HOST_IMAGE else spec.image,
            "Entrypoint": command,
            "Cmd": [],
            "WorkingDir": "/",
            "Hostname": spec.hostname,
            "User": "0:0" if spec.user else "{}:{}".format(*self.user),
            "Labels": owners.labels(spec.session_id),
            "StopSignal": "SIGKILL",  # to remove a container, Podman sends this and waits 10 s
            "StdinOnce": True,  # stdin closes when this process ends, even if it is killed
            **dict.fromkeys(("OpenStdin", "AttachStdin", "AttachStdout", "AttachStderr"), True),
            "NetworkDisabled": True,  # skips setting up a network that it would not have
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": isolation | limits | mount_options(self.daemon, spec, storage),
        }

    def _start_error(self, spec: Spec, reason: str) -> MurError:
        """The error for a start that the daemon refused, with a hint if the reason is a known one."""
        if re.search(r"[\"`']python3[\"`']", reason) and not spec.lacks_python:
            return NoPythonError(f"the image {spec.image} has no python3 that starts")
        if refusal := exec_refusal(reason, is_snap=self.daemon.is_snap):
            return refusal
        hint = None
        if spec.runtime and spec.runtime not in (runtimes := self.daemon.info.get("Runtimes") or {}):
            hint = f"install {spec.runtime}, or set sandbox.runtime to one of {', '.join(runtimes)}"
        elif "mounts denied" in reason.lower():
            hint = "share the folder in Docker Desktop's settings, under Resources"
        elif "virtiofs" in reason and "outside of rootfs" in reason:
            hint = "choose gRPC FUSE for file sharing, in Docker Desktop's general settings"
        elif self.daemon.is_snap and ("source path does not exist" in reason or "permission denied" in reason):
            hint = f"Docker from the snap has its own /tmp, and sees little outside your home: {LEAVE_THE_SNAP}"
        elif "source path does not exist" in reason:
            hint = "the daemon must see the workdir and ~/.murmur at the same paths as mur does"
        elif "memory" in reason.lower():
            hint = "raise capabilities.resources.cgroup_memory_bytes"
        return MurError("E-ENG-003", f"Docker cannot start the sandbox: {reason}", hint)
