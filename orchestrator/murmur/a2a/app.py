"""A2A over HTTP: checks a request, reads it within limits, and sends one answer or a stream of them."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from murmur.a2a.access import Access
from murmur.a2a.card import CARD_PATH, Card
from murmur.a2a.dialects import Json
from murmur.a2a.errors import Code, RpcError
from murmur.a2a.files import MAX_FILE_BYTES
from murmur.a2a.methods import RpcCall, failure
from murmur.a2a.server import STALL_SECONDS
from murmur.a2a.service import TaskService
from murmur.text import compact_json

MAX_BODY_BYTES = 4 << 20  # about a million tokens
MAX_ARRIVING_BYTES = 128 << 20  # of all the bodies that are on their way in
HEARTBEAT_SECONDS = 3  # httpx, and so the official client, gives up after five of silence

_METHODS = {"/": "POST", CARD_PATH: "GET"}


class App:
    """Where several share a port, `path` is this one's place on it, and `origin` may say how callers reach the port."""

    def __init__(
        self, card: Card, service: TaskService, access: Access, path: str = "", origin: str | None = None
    ) -> None:
        self._path = path
        self._origin = origin
        self._card = card
        self._service = service
        self._access = access
        self._arriving = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._access.check_source(request.headers)
            _check_route(scope["path"], request.method)
            if scope["path"] == CARD_PATH:
                await _json(self._card_for(request.headers))(scope, receive, send)
                return
            caller, takes_files = self._access.identify(request.headers), self._card.takes_files
            exchange = RpcCall(self._service, caller, request.headers, takes_files=takes_files)
            body = await self._read(request, MAX_BODY_BYTES + (MAX_FILE_BYTES * 3 // 2 if takes_files else 0))
        except RpcError as error:
            headers = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}}.get(error.http_status)
            await _json(failure(None, error), error.http_status, headers)(scope, receive, send)
            return
        except ClientDisconnect:
            return

        async def respond() -> None:
            answer = await exchange.answer(body)
            await (_json(answer)(scope, receive, send) if isinstance(answer, dict) else _stream(answer, send))

        # A client that leaves ends the wait, and never its task.
        responding, leaving = asyncio.create_task(respond()), asyncio.ensure_future(receive())
        leaving.add_done_callback(lambda _: responding.cancel())
        with suppress(asyncio.CancelledError):
            await responding

    async def _read(self, request: Request, limit: int) -> bytes:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in ("application/json", "application/a2a+json"):
            raise RpcError(Code.REQUEST, "send Content-Type: application/json", 415)
        _check_size(int(request.headers.get("content-length", 0)), limit)
        body = bytearray()
        try:
            async with asyncio.timeout(STALL_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._arriving += len(chunk)
                    _check_size(len(body), limit)
                    if self._arriving > MAX_ARRIVING_BYTES:
                        problem = f"over {MAX_ARRIVING_BYTES >> 20} MiB of requests are arriving at once; try again"
                        raise RpcError(Code.INTERNAL, problem, 503)
        except TimeoutError:
            raise RpcError(Code.REQUEST, f"the request did not arrive within {STALL_SECONDS} s", 408) from None
        finally:
            self._arriving -= len(body)
        return bytes(body)

    def _card_for(self, headers: Mapping[str, str]) -> Json:
        """Its URL is the one by which this caller came, which holds behind a port mapping or a TLS proxy too."""
        scheme = "https" if headers.get("x-forwarded-proto") == "https" else "http"
        origin = self._origin or f"{scheme}://{headers['host']}"
        return self._card.to_json(origin + self._path, needs_token=self._access.tokens is not None)


def _check_route(path: str, method: str) -> None:
    if _METHODS.get(path) != method:
        raise RpcError(Code.REQUEST, f"there is only POST / and GET {CARD_PATH}", 404)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RpcError(Code.REQUEST, f"the request is over {limit >> 20} MiB", 413)


def _json(value: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(compact_json(value), status, headers, "application/json")


async def _stream(events: AsyncGenerator[tuple[str | None, Json]], send: Send) -> None:
    async def write(data: bytes, *, more: bool = True) -> None:
        await send({"type": "http.response.body", "body": data, "more_body": more})

    async def beat() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await write(b": waiting\n\n")

    headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    beating = asyncio.create_task(beat())
    try:
        async with aclosing(events):
            async for name, data in events:
                line = compact_json(data)
                for separator in "\x85\u2028\u2029":  # some clients end a line at these
                    line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
                await write((f"event: {name}\n".encode() if name else b"") + b"data: " + line + b"\n\n")
    finally:
        beating.cancel()
    await write(b"", more=False)
