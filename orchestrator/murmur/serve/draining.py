"""Lets a stopping replica's clients move to the others without losing a call."""

import asyncio

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from murmur.a2a.errors import Code, RpcError
from murmur.a2a.methods import error_response
from murmur.serve.pool import ContextPool

QUIET_SECONDS = 1
_PROBES = ("/healthz", "/readyz", "/metrics")


class DrainMiddleware:
    """ASGI middleware that knows when a draining replica is no longer called.

    While the replica drains, each response closes its connection, so that the client's next one goes elsewhere. A call
    that is still unanswered when the replica stops gets 503, which tells its client to send it again.
    """

    def __init__(self, app: ASGIApp, pool: ContextPool) -> None:
        self._app = app
        self._pool = pool
        self._under_way = 0
        self._begun = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_answered = False

        async def send_last(message: Message) -> None:
            nonlocal is_answered
            is_answered = True
            if self._pool.is_draining and message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]}
            await send(message)

        counts = scope["path"] not in _PROBES
        self._begun += counts
        self._under_way += counts
        try:
            await self._app(scope, receive, send_last)
        finally:
            self._under_way -= counts
            if self._pool.is_draining and not is_answered:
                error = RpcError(Code.INTERNAL, "the server has shut down; send it again")
                await JSONResponse(error_response(None, error), 503, {"retry-after": "0"})(scope, receive, send_last)

    async def until_quiet(self) -> None:
        """Waits until no call is under way, such as one that was forwarded, and none has come for a while."""
        seen = None
        while self._under_way or seen != self._begun:
            seen = self._begun
            await asyncio.sleep(QUIET_SECONDS)
