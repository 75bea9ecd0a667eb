"""Publishes a sandbox's servers on the host's loopback. Connections cross the channel, so it works on every engine."""

import asyncio
from contextlib import closing, suppress

from murmur.errors import MurError
from murmur.network.gate import Gate
from murmur.network.hosts import LOCALHOST_ADDRESSES
from murmur.network.streams import ByteStream, SocketStream, splice
from murmur.trace.events import PortExposed
from murmur.trace.recorder import Scope

LOOPBACK = "127.0.0.1"
START_SECONDS = 10  # how long a connection waits for a server that has not yet answered any
RETRY_SECONDS = 0.05


class Ports:
    """The published ports of one sandbox."""

    def __init__(self, gate: Gate, scope: Scope) -> None:
        self._gate = gate
        self._scope = scope
        self._servers: dict[int, asyncio.Server] = {}  # by the sandbox's port
        self._answered: set[int] = set()
        self._connections: set[asyncio.Task[None]] = set()
        self._publishing = asyncio.Lock()

    async def expose(self, port: int) -> int:
        """Returns the host's port, which is the same each time."""
        async with self._publishing:
            if port not in self._servers:
                try:
                    self._servers[port] = await SocketStream.listen(LOOPBACK, 0, lambda each: self._accept(each, port))
                except OSError as error:
                    raise MurError("E-RUN-010", f"cannot listen on {LOOPBACK}: {error.strerror}") from None
                self._scope.record(PortExposed(port=port, host_port=self._host_port(port)))
        return self._host_port(port)

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
        for connection in self._connections:
            connection.cancel()

    def _host_port(self, port: int) -> int:
        return int(self._servers[port].sockets[0].getsockname()[1])

    def _accept(self, client: ByteStream, port: int) -> None:
        connection = asyncio.create_task(self._forward(client, port))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: client.close())

    async def _forward(self, client: ByteStream, port: int) -> None:
        try:
            with closing(await self._dial(port)) as server:
                await splice(client, server)
        except* OSError:
            pass  # either end may go at any time, and the other is then closed

    async def _dial(self, port: int) -> ByteStream:
        async with asyncio.timeout(START_SECONDS):
            while True:
                for address in LOCALHOST_ADDRESSES:
                    with suppress(OSError):
                        server = await self._gate.dial_inside(address, port)
                        self._answered.add(port)
                        return server
                if port in self._answered:
                    raise ConnectionRefusedError
                await asyncio.sleep(RETRY_SECONDS)
