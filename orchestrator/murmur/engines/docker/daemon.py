"""The connection to a Docker daemon, and what that daemon can do."""

import asyncio
import os
import shutil
import ssl
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import docker
import requests
import urllib3
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.context import ContextAPI
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env

from murmur.engines.docker import podman
from murmur.errors import MurError

DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
HELLO_SECONDS = 10
CALL_SECONDS = 120  # a busy daemon starts containers one after another

# docker-py lets through the errors of requests, which are OSErrors, and in a streamed reply those of urllib3.
DOCKER_ERRORS = (DockerException, OSError, urllib3.exceptions.HTTPError)
CONNECTION_ERRORS = (
    ConnectionRefusedError,
    ConnectionResetError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
)


class NoDaemonError(MurError):
    pass


@dataclass(frozen=True)
class Daemon:
    client: docker.DockerClient
    address: str
    info: dict[str, Any]

    @classmethod
    def connect(cls) -> "Daemon":
        """Follows DOCKER_HOST, and then the active context, as the docker command does."""
        address = os.environ.get("DOCKER_HOST") or DEFAULT_ADDRESS
        try:
            options: dict[str, Any] = dict(kwargs_from_env())
            if "base_url" not in options:
                options = _context_options() | options
            address = options.get("base_url") or address
            if address.startswith("ssh:"):
                hint = "run mur on that machine: a sandbox mounts its workdir from the daemon's own disk"
                raise MurError("E-ENG-001", f"the Docker daemon at {address} is on another machine", hint)
            client = _client(options, _api_version(options), CALL_SECONDS)
            daemon = cls(client, address, client.api.info())
            return replace(daemon, info=daemon.info | podman.abilities(client.api)) if daemon.is_podman else daemon
        except DOCKER_ERRORS as error:
            raise _no_daemon(address, error) from None

    @property
    def api(self) -> docker.APIClient:
        return self.client.api

    @property
    def socket_path(self) -> str | None:
        scheme, _, path = self.address.partition("://")
        return "/" + path.lstrip("/") if scheme.endswith("unix") else None

    @property
    def shares_kernel(self) -> bool:
        return self.info.get("KernelVersion") == os.uname().release and self.socket_path is not None

    @property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info

    def has(self, security_option: str) -> bool:
        return any(f"name={security_option}" in option for option in self.info.get("SecurityOptions") or [])

    async def open_connection(self, limit: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self.socket_path:
            return await asyncio.open_unix_connection(self.socket_path, limit=limit)
        url = urlsplit(self.api.base_url)
        tls = self._tls_context() if url.scheme == "https" else None
        return await asyncio.open_connection(url.hostname, url.port, ssl=tls, limit=limit)

    def _tls_context(self) -> ssl.SSLContext:
        verify, identity = self.api.verify, self.api.cert
        context = ssl.create_default_context(cafile=verify if isinstance(verify, str) else None)
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if isinstance(identity, tuple):
            context.load_cert_chain(*identity)
        return context


def explain(error: BaseException) -> str:
    """The daemon's own words, without those of the HTTP client."""
    if isinstance(error, APIError):
        return str(error.explanation or error)
    while cause := error.__cause__ or error.__context__:
        error = cause
    return (getattr(error, "strerror", None) or str(error)).lower()


def connection_lost(reason: str) -> MurError:
    return MurError("E-ENG-001", f"the connection to Docker was lost: {reason}", "try again once Docker answers")


def _client(options: dict[str, Any], version: str, timeout: int) -> docker.DockerClient:
    client = docker.DockerClient(**options, version=version, timeout=timeout)
    client.api.trust_env = False  # a proxy is for the internet, and a CA bundle would replace the daemon's
    return client


def _api_version(options: dict[str, Any]) -> str:
    """From a ping, as the docker command has it. Asked for its version, the daemon runs two programs for theirs."""
    with closing(_client(options, DEFAULT_DOCKER_API_VERSION, HELLO_SECONDS)) as probe:
        pong = probe.api.get(f"{probe.api.base_url}/_ping", timeout=HELLO_SECONDS)
        return pong.headers.get("Api-Version") or str(probe.api.version(api_version=False)["ApiVersion"])


def _context_options() -> dict[str, Any]:
    name = os.environ.get("DOCKER_CONTEXT")
    if name and ContextAPI.get_context(name) is None:  # docker-py would fall back to another daemon
        raise MurError("E-ENG-001", f"there is no Docker context named {name}", "see `docker context ls`")
    return dict(ContextAPI.kwargs_from_context())


def _no_daemon(address: str, error: BaseException) -> MurError:
    address, reason = address.removeprefix("http+"), explain(error)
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
