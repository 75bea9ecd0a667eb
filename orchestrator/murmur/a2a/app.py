"""The ASGI app of A2A: checks a request, reads it within limits, and sends one response or a stream of them."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from email.utils import formatdate

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from murmur.a2a.access import Access
from murmur.a2a.card import CARD_PATH, Card
from murmur.a2a.dialects import Json
from murmur.a2a.errors import Code, RpcError
from murmur.a2a.files import MAX_FILE_BYTES
from murmur.a2a.methods import Events, RpcCall, error_response
from murmur.a2a.server import STALL_SECONDS
from murmur.a2a.service import TaskService
from murmur.text import compact_json

MAX_BODY_BYTES = 4 << 20  # about a million tokens
MAX_ARRIVING_BYTES = 128 << 20  # of all the bodies that are being read at once
MAX_PASSES = 4  # of one call to other servers, which may disagree for a moment on whose it is
HEARTBEAT_SECONDS = 3  # httpx, and so the official client, gives up after five of silence
CARD_MAX_AGE_SECONDS = 60  # short, since another capsule may soon have the port
_REFUSAL_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}


class PassedOn(Exception):  # noqa: N818
    """Raised by a `TaskService` for a call that another server must answer.

    `respond` is given the request and its body. It returns the response, or None if the service should be asked again.
    """

    def __init__(self, respond: Callable[[Request, bytes], Awaitable[ASGIApp | None]]) -> None:
        self.respond = respond


class App:
    """The ASGI app of one capsule: its agent card, and its JSON-RPC endpoint.

    Where several capsules share a port, `path` is this one's URL path, which ends in a slash. `origin` is the public
    URL of the port, if that is not the one in a request's Host header. It gives its card at the port's root too,
    if such a request is routed to it.
    """

    def __init__(
        self, card: Card, service: TaskService, access: Access, path: str = "", origin: str | None = None
    ) -> None:
        self._path = path
        self._origin = origin
        self._card = card
        self._access = access
        self._started = formatdate(usegmt=True)
        rpc, base = _RpcEndpoint(service, access, takes_files=card.takes_files), path.removesuffix("/")
        routes = [
            Route(base + CARD_PATH, self._get_card, methods=["GET"]),
            Route(CARD_PATH, self._get_card, methods=["GET"]),
            Route(base + "/", rpc, methods=["POST"]),
            Route(base or "/", rpc, methods=["POST"]),
            Mount("", _not_found),  # so that a wrong method gets the same JSON error as a wrong path
        ]
        self._router = Router(routes, redirect_slashes=False, default=_not_found)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._access.check_source(Headers(scope=scope))
            await self._router(scope, receive, send)
        except RpcError as error:
            headers = _REFUSAL_HEADERS.get(error.http_status)
            await _json(error_response(None, error), error.http_status, headers)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _get_card(self, request: Request) -> Response:
        """The card gives the URL that this caller used, so it is right behind a port mapping or a TLS proxy too."""
        scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
        origin = self._origin or f"{scheme}://{request.headers['host']}"
        version = request.headers.get("a2a-version") or request.query_params.get("A2A-Version", "")
        body = compact_json(
            self._card.to_json(origin + self._path, version, needs_token=self._access.tokens is not None)
        )
        headers = {
            "cache-control": f"max-age={CARD_MAX_AGE_SECONDS}",
            "etag": f'"{hashlib.sha256(body).hexdigest()[:32]}"',
            "last-modified": self._started,
            "vary": "A2A-Version, X-Forwarded-Proto",
        }
        if _is_cached(request.headers, headers):
            return Response(None, 304, headers)
        return Response(body, 200, headers, "application/json")


class _RpcEndpoint:
    """Answers a JSON-RPC request, with JSON or an event stream. Raises RpcError for one that it refuses to read."""

    def __init__(self, service: TaskService, access: Access, *, takes_files: bool) -> None:
        self._service = service
        self._access = access
        self._takes_files = takes_files
        self._arriving = 0  # bytes, of all the bodies that are being read

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        caller = self._access.identify(request.headers)
        call = RpcCall(self._service, caller, request.headers, takes_files=self._takes_files)
        body = await self._read(request, MAX_BODY_BYTES + (MAX_FILE_BYTES * 3 // 2 if self._takes_files else 0))

        async def respond() -> None:
            answer = await _answer_or_pass_on(call, request, body)
            if callable(answer):
                await answer(scope, _never, send)
            elif isinstance(answer, dict):
                response = _json(answer)
                del answer  # a slow reader should cost one copy of its files
                await response(scope, receive, send)
            else:
                await _stream(answer, send)

        # If the client disconnects, the response is cancelled, but its task goes on.
        responding, disconnect = asyncio.create_task(respond()), asyncio.ensure_future(receive())
        disconnect.add_done_callback(lambda _: responding.cancel())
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


async def _answer_or_pass_on(call: RpcCall, request: Request, body: bytes) -> Json | Events | ASGIApp:
    for _ in range(MAX_PASSES):
        try:
            return await call.answer(body)
        except PassedOn as passed:
            if response := await passed.respond(request, body):
                return response
    raise RpcError(Code.INTERNAL, "no server has taken the call; send it again shortly", 503)


async def _never() -> Message:
    """The `receive` of a response whose request is already watched for a disconnect."""
    return await asyncio.Future[Message]()


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise RpcError(Code.REQUEST, f"there is only POST / and GET {CARD_PATH}", 404)


def _is_cached(request: Headers, response: Mapping[str, str]) -> bool:
    """Whether a conditional request shows that the client already has this response."""
    if tags := request.get("if-none-match"):
        return tags == "*" or response["etag"] in tags
    return request.get("if-modified-since") == response["last-modified"]


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RpcError(Code.REQUEST, f"the request is over {limit >> 20} MiB", 413)


def _json(value: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(compact_json(value), status, headers, "application/json")


async def _stream(events: AsyncGenerator[tuple[str | None, Json]], send: Send) -> None:
    writing = asyncio.Lock()  # a heartbeat must not fall between the pieces of a large event

    async def write(data: bytes, *, more: bool = True) -> None:
        async with writing:
            await send({"type": "http.response.body", "body": data, "more_body": more})

    async def send_heartbeats() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await write(b": waiting\n\n")

    headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    heartbeats = asyncio.create_task(send_heartbeats())
    try:
        async with aclosing(events):
            async for name, data in events:
                line = compact_json(data)
                for separator in "\x85\u2028\u2029":  # some clients end a line at these
                    line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
                await write((f"event: {name}\n".encode() if name else b"") + b"data: " + line + b"\n\n")
    finally:
        heartbeats.cancel()
    await write(b"", more=False)
