"""The connection to a Docker daemon, and what that daemon can do."""

import asyncio
import json
import os
import shutil
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from murmur.engines.docker.endpoint import DEFAULT_ADDRESS, Endpoint, reading_answers
from murmur.errors import MurError

if TYPE_CHECKING:
    import docker

HELLO_SECONDS = 10
CALL_SECONDS = 120  # a busy daemon starts containers one after another

# Podman's `info` denies limits that it has on cgroup v2, and claims some that it ignores when rootless on v1.
_CONTROLLERS = {"MemoryLimit": "memory", "SwapLimit": "memory", "PidsLimit": "pids", "CpuCfsQuota": "cpu"}


class NoDaemonError(MurError):
    pass


class Daemon:
    """Its calls block, and raise OSError."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.address, self.socket_path = endpoint.address, endpoint.socket_path
        self._endpoint = endpoint
        self.version = _api_version(endpoint)
        self.info: dict[str, Any] = {**self.get("/info")}
        if self.is_podman:
            controllers = self.get("/libpod/info")["host"].get("cgroupControllers") or []
            self.info |= {ability: controller in controllers for ability, controller in _CONTROLLERS.items()}

    @classmethod
    def connect(cls) -> "Daemon":
        address = os.environ.get("DOCKER_HOST") or DEFAULT_ADDRESS
        try:
            endpoint = Endpoint.find()
            address = endpoint.address
            with reading_answers():
                return cls(endpoint)
        except (OSError, ValueError) as error:
            raise _no_daemon(address, error) from None

    def call(self, method: str, path: str, body: object = None, seconds: float = CALL_SECONDS, **query: str) -> bytes:
        return self._endpoint.request(method, self.target(path, **query), body, seconds).body

    def get(self, path: str, **query: str) -> Any:
        return json.loads(self.call("GET", path, None, CALL_SECONDS, **query))

    def target(self, path: str, **query: str) -> str:
        path = quote(f"/v{self.version}{path}", safe="/:@", errors="replace")
        return f"{path}?{urlencode(query)}".removesuffix("?")

    @cached_property
    def client(self) -> "docker.DockerClient":
        """Close it, if you have used it."""
        from murmur.engines.docker.sdk import open_client

        return open_client(self._endpoint.sdk_options, self.version, CALL_SECONDS)

    @property
    def api(self) -> "docker.APIClient":
        return self.client.api

    @property
    def shares_kernel(self) -> bool:
        return self.info.get("KernelVersion") == os.uname().release and self.socket_path is not None

    @property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info

    def has(self, security_option: str) -> bool:
        return any(f"name={security_option}" in option for option in self.info.get("SecurityOptions") or [])

    async def open_connection(self, limit: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if tcp := self._endpoint.tcp:
            return await asyncio.open_connection(*tcp, ssl=self._endpoint.tls, limit=limit)
        return await asyncio.open_unix_connection(self.socket_path, limit=limit)


def explain(error: BaseException) -> str:
    """The daemon's own words, without those of the HTTP client."""
    if said := getattr(error, "explanation", None):
        return str(said)
    while cause := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = cause
    return (getattr(error, "strerror", None) or str(error)).lower()


def connection_lost(reason: str) -> MurError:
    return MurError("E-ENG-001", f"the connection to Docker was lost: {reason}", "try again once Docker answers")


def _api_version(endpoint: Endpoint) -> str:
    """From a ping, as the docker command has it. Asked for its version, the daemon runs two programs for theirs."""
    if version := endpoint.request("GET", "/_ping", None, HELLO_SECONDS).headers.get(b"api-version"):
        return version.decode()
    return str(json.loads(endpoint.request("GET", "/version", None, HELLO_SECONDS).body)["ApiVersion"])


def _no_daemon(address: str, error: BaseException) -> MurError:
    reason = explain(error)
    if "permission denied" in reason:
        hint = "run `sudo usermod -aG docker $USER` and log in again, or use rootless Docker"
    elif os.environ.get("DOCKER_HOST"):
        hint = "start that daemon, or correct DOCKER_HOST"
    elif sys.platform == "darwin":
        hint = "start Docker Desktop, or install it with `brew install --cask docker`"
    elif shutil.which("dockerd"):
        hint = "start it with `sudo systemctl start docker`"
    else:
        hint = "install Docker Engine: on Debian and Ubuntu, `sudo apt-get install docker.io`"
    return NoDaemonError("E-ENG-001", f"no Docker daemon answers at {address}: {reason}", hint)
