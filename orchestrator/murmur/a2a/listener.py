"""A session's A2A port. It is bound at once, but the server is loaded only when someone connects."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from murmur.a2a.access import Access
from murmur.a2a.card import Card
from murmur.a2a.service import TaskService
from murmur.errors import MurError
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.network.hosts import LOCALHOST, as_address, join_authority

if TYPE_CHECKING:
    from murmur.a2a.server import Server

UNSENT_BYTES = 64 << 10
_TCP_NOTSENT_LOWAT: int = getattr(socket, "TCP_NOTSENT_LOWAT", 25)  # conda's Python for Linux lacks the name


def open_port(host: str, port: int) -> socket.socket:
    """Returns a listening socket. Port 0 takes any free port. Raises MurError if it cannot be bound."""
    try:
        listening = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            hint = "stop what is using it, or remove network.internal_port to take any free port"
            raise MurError("E-RUN-010", f"port {port} is in use", hint) from None
        hint = "--bind takes an address of this machine, and a port below 1024 needs root"
        raise MurError("E-RUN-010", f"cannot listen on {join_authority(host, port or None)}", hint) from None
    # Each connection inherits this. Without it, Nagle's algorithm delays each response by 40 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # And this. With megabytes queued in the kernel, a slow reader's progress would not show for minutes.
    listening.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    return listening


def address_of(listening: socket.socket) -> str:
    """Returns the host:port at which a program on this machine reaches a listening socket."""
    bound, port = listening.getsockname()[:2]
    return join_authority(LOCALHOST if bound in ("127.0.0.1", "0.0.0.0", "::1", "::") else bound, port)


class Listener:
    """Serves one capsule over A2A on a listening socket. Raises MurError if the socket is public and has no token."""

    def __init__(self, listening: socket.socket, access: Access) -> None:
        bound = as_address(listening.getsockname()[0])
        if access.tokens is None and not (bound and bound.is_loopback):
            hint = f"set {TOKEN_VARIABLE} to a long random value, which callers then send as a bearer token"
            raise MurError("E-A2A-001", f"listening on {bound} needs a token, since other machines may reach it", hint)
        self.address = address_of(listening)
        self._socket = listening
        self._access = access
        self._server: Server | None = None
        self._stop_flushing = asyncio.Event()

    @asynccontextmanager
    async def serving(self, card: Card, service: TaskService) -> AsyncIterator[None]:
        """Answers calls while the context is open. The HTTP server starts when the first client connects."""
        loop = asyncio.get_running_loop()
        loop.add_reader(self._socket, self._start_server, card, service)
        try:
            yield
        finally:
            if self._server:
                await self._server.stop()
            else:
                loop.remove_reader(self._socket)

    async def flush(self) -> None:
        """Waits for the callers that are still reading their answers, unless `stop_flushing` is called."""
        if self._server:
            waits = [asyncio.create_task(self._server.flush()), asyncio.create_task(self._stop_flushing.wait())]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()

    def stop_flushing(self) -> None:
        self._stop_flushing.set()

    def _start_server(self, card: Card, service: TaskService) -> None:
        # Starlette and Hypercorn are slow to import, and most sessions are never called.
        from murmur.a2a.app import App
        from murmur.a2a.server import Server

        asyncio.get_running_loop().remove_reader(self._socket)
        self._server = Server(self._socket, App(card, service, self._access))
