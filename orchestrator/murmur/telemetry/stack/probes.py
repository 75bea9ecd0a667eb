"""Probes the stack's ports from the host, since Tempo's image has no shell for a health check."""

import http.client
import socket
from contextlib import closing

from murmur.telemetry.stack.plan import Container

PROBE_SECONDS = 1
ANSWER_SECONDS = 10


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), PROBE_SECONDS).close()
    except OSError as error:
        return isinstance(error, TimeoutError)  # a listener whose queue is full
    return True


def is_ready(container: Container, seconds: float = ANSWER_SECONDS) -> bool:
    """Whether the container's health check passes."""
    return responds_ok(container, container.health[2], seconds)


def responds_ok(container: Container, path: str, seconds: float = ANSWER_SECONDS) -> bool:
    """Whether a GET of `path` from the container returns 200."""
    address, port, _ = container.health
    try:
        with closing(http.client.HTTPConnection(address, port, timeout=seconds)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
