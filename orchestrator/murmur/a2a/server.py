"""The HTTP server behind a session's A2A port."""

import asyncio
import socket
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

STALL_SECONDS = 10  # for a request's head, and again for its body
GRACE_SECONDS = 1  # for the answers that are on their way when the session ends


class _Connection(H11Protocol):
    """Uvicorn by itself waits without end for the head of a request."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        # asyncio does this only for a socket that was made with IPPROTO_TCP. Without it, each answer waits 40 ms.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._expect_request()

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        super().connection_lost(exc)

    def _expect_request(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(STALL_SECONDS, self._drop_if_idle)

    def _drop_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


class Server:
    """It skips `uvicorn.Server.serve`, which takes over the process's signals and wakes ten times a second."""

    def __init__(self, listening: socket.socket, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            proxy_headers=False,
            log_config=None,
            log_level="critical",
            timeout_keep_alive=STALL_SECONDS,
        )
        config.load()
        self._state = state = uvicorn.server.ServerState()
        serving = asyncio.get_running_loop().create_server(
            lambda: _Connection(config, state, {}), sock=listening, backlog=1024
        )
        self._serving = asyncio.create_task(serving)

    async def stop(self) -> None:
        (await self._serving).close()
        for connection in list(self._state.connections):
            connection.shutdown()
        deadline = asyncio.get_running_loop().time() + GRACE_SECONDS
        while self._state.connections and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        for connection in list(self._state.connections):
            connection.transport.abort()
        await asyncio.gather(*self._state.tasks, return_exceptions=True)
