"""The HTTP server behind our ports: Hypercorn, with deadlines for clients that stall."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any, cast

from hypercorn.asyncio import serve
from hypercorn.config import Config, Sockets
from hypercorn.typing import ASGIFramework
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from murmur.a2a.connections import CANCEL_SECONDS, Connection, ListeningSocket

STALL_SECONDS = 10  # for a request's head, and again for its body
GRACE_SECONDS = 1  # for the responses that are still being sent when the server stops
PIECE_BYTES = 256 << 10


class Server:
    """Serves an ASGI app on a listening socket, in the running event loop, until `stop` is called.

    It installs no signal handlers and uses no CPU while idle, so one process can run many.
    """

    def __init__(self, listening: socket.socket, app: ASGIApp) -> None:
        self._port = listening
        self._listening = ListeningSocket(listening)
        self._app = app
        self._requests: set[asyncio.Task[Any]] = set()
        self._stopping = asyncio.Event()
        handler = cast(ASGIFramework, self._handle)
        self._serving = asyncio.create_task(
            serve(handler, _Config(self._listening), shutdown_trigger=self._stopping.wait, mode="asgi")
        )

    async def flush(self) -> None:
        """Waits until each client has been sent the output that waits for it, or has been dropped for not reading."""
        for connection in list(self._listening.connections.values()):
            await connection.flush()

    async def stop(self) -> None:
        """Closes the socket and the idle connections, and cancels the requests that outlast GRACE_SECONDS."""
        self._port.close()
        self._stopping.set()
        await asyncio.wait([self._serving], timeout=GRACE_SECONDS)
        for request in self._requests:
            request.cancel()
        await asyncio.wait([self._serving], timeout=2 * CANCEL_SECONDS)
        self._serving.cancel()
        await asyncio.gather(self._serving, return_exceptions=True)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http" and (task := asyncio.current_task()):
            connection = self._listening.connections.get((scope["client"], scope["server"]))
            if not connection or connection.is_ended:  # a request that was sent ahead, by a client that is gone
                return
            for requests in (self._requests, connection.requests):
                requests.add(task)
                task.add_done_callback(requests.discard)
            request = _DrainedRequest(receive, partial(_send_on, connection, send))
            await self._app(scope, request.receive, request.send)


async def _send_on(connection: Connection, send: Send, message: Message) -> None:
    """Sends a large body in pieces, since Hypercorn and asyncio each copy what they are given."""
    body = message.get("body", b"")
    with connection.writing():
        while len(body) > PIECE_BYTES and not connection.is_ended:
            await send({**message, "body": body[:PIECE_BYTES], "more_body": True})
            body = memoryview(body)[PIECE_BYTES:]
        if not connection.is_ended:
            await send({**message, "body": body} if body else message)


class _Config(Config):
    """Hypercorn's settings, for a socket that is already listening."""

    backlog = 1024
    errorlog = None
    include_server_header = False
    keep_alive_timeout = STALL_SECONDS  # it runs until the whole head of the next request has arrived
    graceful_timeout = GRACE_SECONDS + CANCEL_SECONDS

    def __init__(self, listening: socket.socket) -> None:
        self._listening = listening

    def create_sockets(self) -> Sockets:
        # With `bind = "fd://…"`, Hypercorn would let child processes inherit the port.
        return Sockets(secure_sockets=[], insecure_sockets=[self._listening], quic_sockets=[])


class _DrainedRequest:
    """A request's ASGI `receive` and `send`, which discard any unread part of its body before the response ends.

    Hypercorn closes a connection whose body is unread, so a client that is still sending would see a reset in place
    of its refusal. The client has the whole response at once, and STALL_SECONDS from its head to finish sending.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._body_ended = asyncio.Event()
        self._deadline = asyncio.get_running_loop().time() + STALL_SECONDS

    async def receive(self) -> Message:
        message = await self._receive()
        if not message.get("more_body"):
            self._body_ended.set()
        return message

    async def send(self, message: Message) -> None:
        if message["type"] != "http.response.body" or message.get("more_body") or self._body_ended.is_set():
            await self._send(message)
            return
        discarding = asyncio.create_task(self._discard())
        try:
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._deadline):
                    await self._body_ended.wait()
            await self._send({"type": "http.response.body"})
        finally:
            discarding.cancel()

    async def _discard(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
