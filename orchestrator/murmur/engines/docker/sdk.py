"""What is left to docker-py: contexts and TLS settings, and the client for pulls, builds and upkeep."""

import os
import ssl
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import docker
import requests
import urllib3
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.context import ContextAPI
from docker.errors import DockerException
from docker.utils import kwargs_from_env, parse_host

from murmur.engines.docker.endpoint import DEFAULT_ADDRESS, Endpoint
from murmur.errors import MurError

# docker-py lets through the errors of requests, which are OSErrors, and in a streamed reply those of urllib3.
DOCKER_ERRORS = (DockerException, OSError, urllib3.exceptions.HTTPError)
CONNECTION_ERRORS = (
    ConnectionError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
)


def open_client(options: dict[str, Any], version: str, seconds: int) -> docker.DockerClient:
    client = docker.DockerClient(**options, version=version, timeout=seconds)
    client.api.trust_env = False  # a proxy is for the internet, and a CA bundle would replace the daemon's
    return client


def configured_endpoint() -> Endpoint:
    """Raises OSError for settings that cannot be used."""
    try:
        options: dict[str, Any] = dict(kwargs_from_env())
        if "base_url" not in options:
            options = _context_options() | options
        address = options.get("base_url") or DEFAULT_ADDRESS
        if address.startswith("ssh:"):
            hint = "run mur on that machine: a sandbox mounts its workdir from the daemon's own disk"
            raise MurError("E-ENG-001", f"the Docker daemon at {address} is on another machine", hint)
        with closing(open_client(options, DEFAULT_DOCKER_API_VERSION, 1)) as client:
            url = urlsplit(client.api.base_url)
    except DockerException as error:
        raise OSError(str(error)) from None
    if url.scheme == "http+docker":
        path = str(parse_host(address)).removeprefix("http+unix://").lstrip("/")
        return Endpoint(f"unix:///{os.path.normpath(path)}", sdk_options=options)
    tls = _tls_context(client.api) if url.scheme == "https" else None
    return Endpoint(address, (url.hostname or "", url.port or 0), tls, options)


def _context_options() -> dict[str, Any]:
    name = os.environ.get("DOCKER_CONTEXT")
    if name and ContextAPI.get_context(name) is None:  # docker-py would fall back to another daemon
        raise MurError("E-ENG-001", f"there is no Docker context named {name}", "see `docker context ls`")
    return dict(ContextAPI.kwargs_from_context())


def _tls_context(api: docker.APIClient) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=api.verify if isinstance(api.verify, str) else None)
    if not api.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if isinstance(api.cert, tuple):
        context.load_cert_chain(*api.cert)
    return context
