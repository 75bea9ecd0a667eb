"""Publishes a sandbox's servers on the host's loopback. Connections cross the channel, so it works on every engine."""

import asyncio
import errno
import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress

from murmur.errors import MurError, Notice, Notify
from murmur.manifest.capsule import Capsule
from murmur.manifest.ports import PortMapping
from murmur.network.entries import PolicyEntry
from murmur.network.gate import Gate
from murmur.network.hosts import LOCALHOST_ADDRESSES
from murmur.network.loopback import Loopback
from murmur.network.policy import Policy
from murmur.network.streams import ByteStream, SocketStream, splice
from murmur.trace.events import PortExposed
from murmur.trace.recorder import Scope
from murmur_sandbox.protocol import MAX_CONNECTIONS

LOOPBACK = "127.0.0.1"
START_SECONDS = 10  # how long a connection waits for a server that has not yet answered any
RETRY_SECONDS = 0.05


@asynccontextmanager
async def reserved_ports(capsule: Capsule) -> AsyncIterator["Ports"]:
    """Takes the host's ports for `sandbox.ports`. Raises MurError if one is in use, at either end."""
    with closing(Ports()) as ports:
        for mapping in capsule.manifest.sandbox.port_mappings:
            _check_free_inside(capsule.setup_policy, mapping.inside)
            await ports.reserve(mapping)
        yield ports


class Listeners:
    """Ports on this machine's loopback, each of which leads to a port of one sandbox, by way of `connect`."""

    def __init__(self, connect: Callable[[int], Awaitable[ByteStream]]) -> None:
        self._connect = connect
        self._servers: dict[int, asyncio.Server] = {}  # by the sandbox's port
        self._connections: set[asyncio.Task[None]] = set()
        self._publishing = asyncio.Lock()
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)

    async def reserve(self, mapping: PortMapping) -> None:
        host, inside = mapping
        try:
            _check_free_on_host(host)
            self._servers[inside] = await SocketStream.listen(LOOPBACK, host, lambda each: self._accept(each, inside))
        except OSError as error:
            if not host:
                raise MurError("E-RUN-010", f"cannot listen on {LOOPBACK}: {error.strerror}") from None
            reason = (
                "is in use"
                if error.errno == errno.EADDRINUSE
                else f"is refused: {os.strerror(error.errno or 0).lower()}"
            )
            hint = f"put another before the sandbox's, as in `-p 0:{inside}`, where 0 takes any free one"
            raise MurError("E-RUN-010", f"port {host} of this machine {reason}", hint) from None

    async def publish(self, port: int, announce: Callable[[int], Awaitable[object]]) -> str:
        """Publishes a port, unless it is published already, and returns its URL. `announce` is given the new port."""
        async with self._publishing:
            if port not in self._servers:
                await self.reserve(PortMapping(0, port))
                try:
                    await announce(self._host_port(port))
                except BaseException:
                    self._servers.pop(port).close()
                    raise
        return self._url(port)

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
        for connection in self._connections:
            connection.cancel()

    def _url(self, port: int) -> str:
        return f"http://{LOOPBACK}:{self._host_port(port)}"

    def _host_port(self, port: int) -> int:
        return int(self._servers[port].sockets[0].getsockname()[1])

    def _accept(self, client: ByteStream, port: int) -> None:
        connection = asyncio.create_task(self._forward(client, port))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: client.close())

    async def _forward(self, client: ByteStream, port: int) -> None:
        try:
            async with self._room:
                with closing(await self._connect(port)) as server:
                    await splice(client, server)
        except* OSError:
            pass  # either end may go at any time, and the other is then closed


class Ports(Listeners):
    """The published ports of a sandbox that runs here. One can be reserved before that is up: its connections wait."""

    def __init__(self) -> None:
        super().__init__(self.dial)
        self.published_elsewhere: set[int] = set()  # by a caller of `mur serve`, on its own machine
        self._gate: asyncio.Future[Gate] = asyncio.get_running_loop().create_future()
        self._answered: set[int] = set()

    def open(self, gate: Gate, scope: Scope, notify: Notify) -> None:
        """Lets connections in, and says where the reserved ports are."""
        self._gate.set_result(gate)
        for port in self._servers:
            scope.record(PortExposed(port=port, host_port=self._host_port(port)))
            notify(Notice("note", f"port {port} of the sandbox is at {self._url(port)}"))

    async def expose(self, port: int, scope: Scope) -> str:
        """Publishes a port, unless it is published already, and returns its URL."""

        async def record(host_port: int) -> None:
            scope.record(PortExposed(port=port, host_port=host_port))

        return await self.publish(port, record)

    def check_entry(self, entry: PolicyEntry) -> None:
        """Raises MurError if an entry would lead a published port to this machine's."""
        for port in (*self._servers, *self.published_elsewhere):
            _check_free_inside(Policy((entry,)), port)

    async def dial(self, port: int) -> ByteStream:
        """Connects to a server in the sandbox. Raises OSError."""
        gate = await asyncio.shield(self._gate)
        async with asyncio.timeout(START_SECONDS):
            while True:
                for address in LOCALHOST_ADDRESSES:
                    with suppress(OSError):
                        server = await gate.dial_inside(address, port)
                        self._answered.add(port)
                        return server
                if port in self._answered:
                    raise ConnectionRefusedError
                await asyncio.sleep(RETRY_SECONDS)


def _check_free_inside(policy: Policy, port: int) -> None:
    for listener in Loopback(policy).listeners:
        if listener.port == port and listener.address in LOCALHOST_ADDRESSES:
            problem = f"port {port} of the sandbox cannot be published: the policy leads it to this machine's"
            raise MurError("E-RUN-010", problem, f"serve on another port, or do not allow localhost:{port}")


def _check_free_on_host(port: int) -> None:
    """Raises OSError if a server has the port on every address. Only Linux refuses to bind a narrower one then."""
    if port and sys.platform != "linux":
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("", port))
