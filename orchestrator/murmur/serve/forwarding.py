"""Passes a call to another replica, and its answer back.

The call keeps its caller's token, and the other replica checks that again. So replicas need no trust in each other.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cache, partial
from http import HTTPStatus
from typing import Any

import httpx
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from murmur.a2a.app import MAX_PASSES, PassedOn
from murmur.serve.logs import log
from murmur.serve.refusals import Refusal

HOPS_HEADER = "murmur-hops"
CONNECT_SECONDS = 2
_OF_ONE_CONNECTION = {b"connection", b"date", b"expect", b"keep-alive", b"te", b"transfer-encoding", b"upgrade"}


class HeldElsewhere(PassedOn):
    """A call that another replica must take: the first of `addresses` that answers.

    A call may take hours, and a replica that hangs or loses its machine closes no connection. So the call is given up
    when `until_dead` returns for that replica's address.
    """

    def __init__(self, addresses: Sequence[str], until_dead: Callable[[str], Coroutine[Any, Any, None]]) -> None:
        super().__init__(self._forward_once)
        self._addresses = addresses
        self._until_dead = until_dead

    async def forward(self, request: Request, body: bytes | None = None) -> "_RelayedResponse":
        """Sends the request on, and returns a response that streams the answer. Raises Refusal if there is none.

        Give the `body` if it has been read.
        """
        hops = request.headers.get(HOPS_HEADER, "")
        headers = [
            *_passed_on(request.headers.raw, HOPS_HEADER.encode()),
            (HOPS_HEADER.encode(), b"+" * (len(hops) + 1)),
        ]
        target = request.scope["raw_path"] + (b"?" + query if (query := request.scope["query_string"]) else b"")
        has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
        for address in self._addresses if len(hops) < MAX_PASSES else ():
            outgoing = httpx.Request(
                request.method,
                f"http://{address}",
                headers=headers,
                content=request.stream() if body is None and has_body else body,
                extensions={"target": target, "timeout": httpx.Timeout(None, connect=CONNECT_SECONDS).as_dict()},
            )
            while_alive = partial(_until, partial(self._until_dead, address))
            try:
                async with while_alive():
                    return _RelayedResponse(await _transport().handle_async_request(outgoing), while_alive)
            except (httpx.TransportError, TimeoutError) as error:
                log("a replica does not answer", logging.WARNING, address=address, cause=str(error))
                if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                    break  # it may have acted on the call
        raise Refusal(503, "the replica for this call does not answer; send it again shortly", 1)

    async def _forward_once(self, request: Request, body: bytes) -> Response | None:
        """Forwards a call that may last long, so that it never runs through a third replica, which may be stopping.

        A replica that is sent a call which is not its own gives it back, and the first one decides again.
        """
        if HOPS_HEADER in request.headers:
            return Response(status_code=HTTPStatus.MISDIRECTED_REQUEST)
        response = await self.forward(request, body)
        if response.status_code != HTTPStatus.MISDIRECTED_REQUEST:
            return response
        await response.answer.aclose()
        return None


class _RelayedResponse(StreamingResponse):
    def __init__(self, answer: httpx.Response, while_alive: Callable[[], AbstractAsyncContextManager[None]]) -> None:
        super().__init__(answer.aiter_raw(), answer.status_code)
        self.raw_headers = _passed_on(answer.headers.raw)
        self.answer = answer
        self._while_alive = while_alive

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # After a break, the response stays unfinished, so that its reader sees the break too.
            with suppress(httpx.TransportError, TimeoutError):
                async with self._while_alive():
                    await super().__call__(scope, receive, send)
        finally:
            await self.answer.aclose()


@asynccontextmanager
async def _until(wait: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Raises TimeoutError if `wait` returns before the block has ended."""

    async def expire() -> None:
        await wait()
        deadline.reschedule(0)

    async with asyncio.timeout(None) as deadline:
        expiring = asyncio.create_task(expire())
        try:
            yield
        finally:
            expiring.cancel()


@cache
def _transport() -> httpx.AsyncHTTPTransport:
    """It keeps no idle connection, so a call never meets one that a stopping replica is closing."""
    return httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))


def _passed_on(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in {*_OF_ONE_CONNECTION, *dropped}]
