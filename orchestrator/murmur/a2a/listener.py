"""A session's A2A port. It is bound at once, but the server is loaded only when someone connects."""

import asyncio
import errno
import socket
from typing import TYPE_CHECKING

from murmur.a2a.card import Card
from murmur.errors import MurError
from murmur.network.hosts import LOCALHOST, join_authority

if TYPE_CHECKING:
    from murmur.a2a.server import Server


class Listener:
    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=1024)
        except (OSError, TypeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                hint = "stop what is using it, or remove network.internal_port to take any free port"
                raise MurError("E-RUN-010", f"port {port} is in use", hint) from None
            hint = "--bind takes an address of this machine, and a port below 1024 needs root"
            raise MurError("E-RUN-010", f"cannot listen on {join_authority(host, port or None)}", hint) from None
        bound, port = self._socket.getsockname()[:2]
        is_localhost = bound in ("127.0.0.1", "0.0.0.0", "::1", "::")
        self.address = join_authority(LOCALHOST if is_localhost else bound, port)
        self._server: Server | None = None

    def serve(self, card: Card) -> None:
        asyncio.get_running_loop().add_reader(self._socket, self._wake, card)

    async def close(self) -> None:
        if self._server:
            await self._server.stop()
        else:
            asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def _wake(self, card: Card) -> None:
        from murmur.a2a.server import Server

        asyncio.get_running_loop().remove_reader(self._socket)
        self._server = Server(self._socket, card)
