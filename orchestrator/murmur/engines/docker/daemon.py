"""Finds the Docker daemon, connects to it with docker-py, and says what it can do."""

import asyncio
import os
import re
import shutil
import ssl
import sys
import time
import warnings
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import docker
import requests
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.context import ContextAPI
from docker.errors import DockerException, InvalidConfigFile, create_api_error_from_http_exception
from docker.utils import kwargs_from_env, parse_host
from urllib3.exceptions import InsecureRequestWarning

from murmur.engines.docker.errors import LEAVE_THE_SNAP, as_os_errors, explain
from murmur.engines.docker.ssh import CONNECT_SECONDS, SshAdapter, ssh_command
from murmur.errors import MurError
from murmur.locations import murmur_home

DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
PING_SECONDS = 10
REPORT_SECONDS = 30
CALL_SECONDS = 120  # a busy daemon starts containers one after another

# Podman's `info` denies limits that it has on cgroup v2, and claims some that it ignores when rootless on v1.
_CONTROLLERS = {"MemoryLimit": "memory", "SwapLimit": "memory", "PidsLimit": "pids", "CpuCfsQuota": "cpu"}


class NoDaemonError(MurError):
    """No Docker daemon answers at the configured address. A caller may fall back to another engine."""


@dataclass(frozen=True)
class DaemonAddress:
    """Where the daemon listens, and the TLS settings for reaching it."""

    url: str
    tls: docker.TLSConfig | None = None

    @classmethod
    def find(cls) -> "DaemonAddress":
        """Follows DOCKER_HOST, and then the active context, as the docker command does."""
        host = os.environ.get("DOCKER_HOST")
        options: dict[str, Any] = {"base_url": host} if host else _context_options()
        url = options.get("base_url") or DEFAULT_ADDRESS
        if url.startswith("ssh:"):
            ssh_command(url)  # raises ValueError for a bad address
            return cls(url)
        scheme, _, path = str(parse_host(url)).partition("://")
        if scheme == "http+unix":
            return cls(f"unix:///{os.path.normpath(path.lstrip('/'))}")
        return cls(url, kwargs_from_env().get("tls") or options.get("tls"))

    @property
    def socket_path(self) -> str | None:
        return self.url.removeprefix("unix://") if self.url.startswith("unix://") else None

    @property
    def is_ssh(self) -> bool:
        return self.url.startswith("ssh:")


@dataclass
class _Report:
    """What a daemon has said about itself."""

    info: dict[str, Any]
    socket: object = None  # tells this daemon from a later one at the same path
    made: float = field(default_factory=time.monotonic)
    is_swept: bool = False


_reports: dict[str, _Report] = {}  # by the paths of their sockets


class Daemon:
    """A Docker or Podman daemon: docker-py's client for it, and what it reports about itself.

    Its calls block, and threads may share it. It holds no socket between calls, except over ssh.
    """

    def __init__(self, address: DaemonAddress) -> None:
        self.address, self.socket_path = address.url, address.socket_path
        self._address = address
        self.client = _open_client(address, _api_version(address))
        self.api = self.client.api
        self._seen_folders: dict[Path, bool] = {}
        try:
            self._report = self._recent_report()
        except BaseException:
            self.close()
            raise
        self.info: dict[str, Any] = dict(self._report.info)

    def _recent_report(self) -> _Report:
        """A local daemon is asked once in a while, and not for each sandbox: it runs three programs to answer."""
        if not self.socket_path:
            return _Report(self._ask_info())
        status = os.stat(self.socket_path)
        socket = (status.st_ino, status.st_ctime_ns, self.api.api_version)
        report = _reports.get(self.socket_path)
        if not report or report.socket != socket or time.monotonic() - report.made > REPORT_SECONDS:
            report = _reports[self.socket_path] = _Report(self._ask_info(), socket)
        return report

    def _ask_info(self) -> dict[str, Any]:
        info = {**self.api.info()}
        if "BuildahVersion" in info:
            controllers = self.get("/libpod/info").json()["host"].get("cgroupControllers") or []
            info |= {feature: controller in controllers for feature, controller in _CONTROLLERS.items()}
        return info

    def claim_sweep(self) -> bool:
        """Whether the caller is to look for orphans. That lists every container, so it too is done once in a while."""
        is_due, self._report.is_swept = not self._report.is_swept, True
        return is_due

    @classmethod
    def connect(cls) -> "Daemon":
        """Connects to the daemon that the docker command would use. Raises NoDaemonError if none answers."""
        url = os.environ.get("DOCKER_HOST") or DEFAULT_ADDRESS
        try:
            address = DaemonAddress.find()
            url = address.url
            with as_os_errors():
                return cls(address)
        except (DockerException, OSError, ValueError) as error:
            raise _no_daemon(url, error) from None

    def new_client(self) -> docker.DockerClient:
        """Another client, whose settings the caller may change. The caller closes it."""
        return _open_client(self._address, self.api.api_version)

    def close(self) -> None:
        self.client.close()

    def get(self, path: str, seconds: float = CALL_SECONDS, **query: str) -> requests.Response:
        """Makes a request for which docker-py has no method. Raises `APIError` if the daemon refuses it."""
        return _get(self.api, self.versioned(path), seconds, query)

    def versioned(self, path: str) -> str:
        """A path of the API, with the prefix for the daemon's version."""
        return f"/v{self.api.api_version}{path}"

    @property
    def shares_kernel(self) -> bool:
        """Whether containers run on this machine's kernel, and not in a virtual machine or on another host."""
        return self.info.get("KernelVersion") == os.uname().release and self.socket_path is not None

    def sees_host_disk(self, image: str, workdir: Path | None = None) -> bool:
        """Whether binds of `murmur_home` and the workdir would show our files. `image` is any that the daemon has.

        It makes no call to a local daemon. Raises MurError if the connection is lost.
        """
        from murmur.engines.docker import host_disk  # it imports this module

        folders = [murmur_home(), *([workdir] if workdir else [])]
        for folder in folders:
            if folder not in self._seen_folders:
                self._seen_folders[folder] = host_disk.sees(self, folder, image)
            if not self._seen_folders[folder]:
                return False
        return True

    @property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info

    @property
    def is_snap(self) -> bool:
        """Whether it was installed as a snap, which reports the snap's own base as its system."""
        root, system = (str(self.info.get(key)) for key in ("DockerRootDir", "OperatingSystem"))
        return root.startswith("/var/snap/") or system.startswith("Ubuntu Core")

    def uses_gvisor(self, runtime: str | None) -> bool:
        """Whether a runtime, or else the default one, is gVisor, by its name or that of its program."""
        name = runtime or self.info.get("DefaultRuntime")
        entry = (self.info.get("Runtimes") or {}).get(name) or {}
        return any("runsc" in str(each) for each in (name, entry.get("path"), entry.get("runtimeType")))

    def has_security_option(self, name: str) -> bool:
        return any(f"name={name}" in option for option in self.info.get("SecurityOptions") or [])

    async def open_connection(self, limit: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Opens an asyncio connection for an attach, with the address and TLS settings of docker-py's client."""
        if self.socket_path:
            return await asyncio.open_unix_connection(self.socket_path, limit=limit)
        if isinstance(adapter := self.api.get_adapter(self.api.base_url), SshAdapter):
            return await asyncio.open_unix_connection(sock=adapter.dial().socket, limit=limit)
        url = urlsplit(self.api.base_url)
        tls = self._tls_context if url.scheme == "https" else None
        return await asyncio.open_connection(url.hostname, url.port, ssl=tls, limit=limit)

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.api.verify if isinstance(self.api.verify, str) else None)
        if not self.api.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if isinstance(self.api.cert, tuple):
            context.load_cert_chain(*self.api.cert)
        return context


def _context_options() -> dict[str, Any]:
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        if not name or ContextAPI.get_context(name):  # for an unknown name, docker-py would use another daemon
            return dict(ContextAPI.kwargs_from_context())
    except DockerException:
        raise
    except Exception as error:  # docker-py raises a plain Exception for a damaged file
        raise MurError("E-ENG-001", f"cannot read the Docker context: {error}", "see `docker context ls`") from None
    raise MurError("E-ENG-001", f"there is no Docker context named {name}", "see `docker context ls`")


def _open_client(address: DaemonAddress, version: str) -> docker.DockerClient:
    url = DEFAULT_ADDRESS if address.is_ssh else address.url  # for ssh, the socket's adapter is replaced below
    client = docker.DockerClient(url, version=version, timeout=CALL_SECONDS, tls=address.tls or False)
    api = client.api
    api.trust_env = False  # a proxy is for the internet, and a CA bundle would replace the daemon's
    api.max_redirects = 0  # no request may go anywhere but to the daemon
    if address.is_ssh:
        api.mount("http+docker://", SshAdapter(address.url))
    else:  # for a Unix socket, docker-py would keep an idle connection for each URL: some seven for each sandbox
        api.headers["Connection"] = "close"
    if not api.verify:  # the user's settings say so, and urllib3 would print a warning on stderr
        host = re.escape(urlsplit(api.base_url).hostname or "")
        warnings.filterwarnings("ignore", f".* to host '{host}'", InsecureRequestWarning)
    return client


def _api_version(address: DaemonAddress) -> str:
    """The daemon's API version, read from a ping as the docker command does.

    docker-py's own detection would go through the environment's proxy, and makes the daemon run two programs.
    """
    try:
        client = _open_client(address, DEFAULT_DOCKER_API_VERSION)
    except (InvalidConfigFile, ValueError, TypeError, AttributeError) as error:  # a new client reads the user's logins
        hint = "correct config.json in ~/.docker or DOCKER_CONFIG"
        raise MurError("E-ENG-001", f"cannot read Docker's config.json: {error}", hint) from None
    with closing(client):
        seconds = PING_SECONDS + (CONNECT_SECONDS if address.is_ssh else 0)
        version = _get(client.api, "/_ping", seconds).headers.get("Api-Version")
        return version or str(_get(client.api, "/version", PING_SECONDS).json()["ApiVersion"])


def _get(api: docker.APIClient, path: str, seconds: float, query: dict[str, str] | None = None) -> requests.Response:
    response = api.get(api.base_url + path, params=query, timeout=seconds)
    try:
        response.raise_for_status()
    except requests.HTTPError as error:
        create_api_error_from_http_exception(error)  # it raises what it creates
    return response


def _no_daemon(address: str, error: BaseException) -> MurError:
    reason = explain(error)
    if address.startswith("ssh:"):
        address = re.sub(r"(//[^:/@]*):[^/]*@", r"\1:…@", address)
        hint = "`ssh` must log in there with no question asked, as a user for whom `docker version` works"
    elif shutil.which("docker") == "/snap/bin/docker" and not os.environ.get("DOCKER_HOST"):
        hint = f"Docker from the snap cannot run a sandbox: {LEAVE_THE_SNAP}"
    elif "permission denied" in reason:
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
