"""Where the daemon is, and one request to it.

The eight calls of a session go this way, and not through docker-py, whose import takes a quarter of the time that
`docker run` does.
"""

import json
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import h11

from murmur.text import shorten

DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
NONSENSE = "its answer makes no sense"


class RefusalError(OSError):
    """The daemon answered, and said no."""

    def __init__(self, status: int | None, explanation: str) -> None:
        super().__init__(explanation)
        self.status = status
        self.explanation = explanation


class Reply(NamedTuple):
    headers: dict[bytes, bytes]
    body: bytes


@dataclass(frozen=True)
class Endpoint:
    address: str
    tcp: tuple[str, int] | None = None
    tls: ssl.SSLContext | None = None
    sdk_options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def find(cls) -> "Endpoint":
        """Follows DOCKER_HOST, and then the active context, as the docker command does."""
        address = os.environ.get("DOCKER_HOST") or (None if _may_have_context() else DEFAULT_ADDRESS)
        if address and address.startswith("unix:///"):
            return cls(address, sdk_options={"base_url": address})

        from murmur.engines.docker.sdk import configured_endpoint

        return configured_endpoint()

    @property
    def socket_path(self) -> str | None:
        return None if self.tcp else self.address.removeprefix("unix://")

    def request(self, method: str, target: str, body: object, seconds: float) -> Reply:
        """It blocks. Raises RefusalError, or another OSError if there is no whole answer."""
        http, data = h11.Connection(h11.CLIENT), b"" if body is None else json.dumps(body).encode()
        headers = [("Host", "docker"), ("Content-Type", "application/json"), ("Content-Length", str(len(data)))]
        events = (h11.Request(method=method, target=target, headers=headers), h11.Data(data), h11.EndOfMessage())
        with self._connect(seconds) as connection:
            connection.sendall(b"".join(http.send(event) or b"" for event in events))
            head, *rest = _received(http, connection)
        assert isinstance(head, h11.Response)
        answer = b"".join(event.data for event in rest if isinstance(event, h11.Data))
        if head.status_code >= 300:
            raise refusal(head.status_code, answer)
        return Reply(dict(head.headers), answer)

    def _connect(self, seconds: float) -> socket.socket:
        if self.tcp:
            plain = socket.create_connection(self.tcp, seconds)
            return self.tls.wrap_socket(plain, server_hostname=self.tcp[0]) if self.tls else plain
        local = socket.socket(socket.AF_UNIX)
        try:
            local.connect(self.socket_path or "")  # with a timeout, a full backlog would be an error and not a wait
        except OSError:
            local.close()
            raise
        local.settimeout(seconds)
        return local


def refusal(status: int | None, body: bytes) -> RefusalError:
    with suppress(ValueError, LookupError, TypeError):
        return RefusalError(status, str(json.loads(body)["message"]))
    return RefusalError(status, shorten(body.decode(errors="replace").strip(), 500) or f"the daemon answered {status}")


@contextmanager
def reading_answers() -> Iterator[None]:
    """Whatever answers there may not be Docker. An answer of the wrong shape becomes an OSError, like a lost one."""
    try:
        yield
    except OSError:  # a bad certificate is a ValueError too
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ConnectionError(NONSENSE) from None


def _received(http: h11.Connection, connection: socket.socket) -> Iterator[h11.Response | h11.Data]:
    try:
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(connection.recv(1 << 16))
            elif isinstance(event, h11.Response | h11.Data):
                yield event
    except h11.ProtocolError:
        raise ConnectionResetError("it gave no whole answer") from None


def _may_have_context() -> bool:
    folders = filter(None, [os.environ.get("DOCKER_CONFIG"), Path.home() / ".docker"])
    for folder in folders:
        with suppress(OSError):
            if b"currentContext" in Path(folder, "config.json").read_bytes():
                return True
    return bool(os.environ.get("DOCKER_CONTEXT"))
