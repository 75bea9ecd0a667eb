"""Asks the stack's ports, from the host: Tempo's image has no shell for a health check."""

import http.client
import socket
from contextlib import closing

from murmur.telemetry.stack.plan import Container

PROBE_SECONDS = 1


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), PROBE_SECONDS).close()
    except OSError as error:
        return isinstance(error, TimeoutError)  # a listener whose queue is full
    return True


def is_ready(container: Container) -> bool:
    return answers(container, container.health[2])


def answers(container: Container, path: str) -> bool:
    address, port, _ = container.health
    try:
        with closing(http.client.HTTPConnection(address, port, timeout=PROBE_SECONDS)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
