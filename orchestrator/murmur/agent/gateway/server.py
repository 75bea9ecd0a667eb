"""The gateway's HTTP server: its routes, and the placeholder that opens them.

It has no port on the host. The gate hands it each connection that a program makes to its address in the sandbox.
"""

import asyncio
import hmac
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from murmur.agent.contract import TaskContext
from murmur.agent.gateway.formats.anthropic import AnthropicFormat
from murmur.agent.gateway.formats.chat import ChatFormat
from murmur.agent.gateway.formats.contract import WireFormat
from murmur.agent.gateway.formats.responses import ResponsesFormat
from murmur.agent.gateway.inference import Exchange, ModelAccess
from murmur.agent.gateway.refusals import RefusedError
from murmur.agent.gateway.task_traffic import TaskTraffic
from murmur.agent.gateway.tool_server import ToolServer
from murmur.agent.tools.contract import Tool
from murmur.errors import MurError
from murmur.manifest.agent import ApiFamily
from murmur.network.loopback import PROXY_PORT, RELAY_ADDRESS
from murmur.network.steps import GateSteps
from murmur.network.streams import ByteStream, SocketStream
from murmur.sandbox.recorded import RecordedSandbox

PORT = PROXY_PORT + 1
URL = f"http://{RELAY_ADDRESS}:{PORT}"
BASE_URLS: dict[ApiFamily, str] = {"anthropic": f"{URL}/anthropic", "openai": f"{URL}/openai/v1"}
TOOLS_URL = f"{URL}/mcp"
MAX_REQUEST_BYTES = 32 << 20  # as at Anthropic
MAX_AT_ONCE = 32  # with that, it bounds the host's memory. Further requests wait
IDLE_SECONDS = 3600  # a client that reuses a connection just as it is closed sees a failure

_FORMATS: dict[ApiFamily, list[WireFormat]] = {
    "anthropic": [AnthropicFormat()],
    "openai": [ChatFormat(), ResponsesFormat()],
}
_SILENT = logging.Logger("gateway", logging.CRITICAL + 1)  # or a sandbox's bad requests would be printed


class ModelGateway:
    """Serves an external agent's requests while it works on a task. Its `placeholder` stands for the key."""

    def __init__(self, access: Mapping[ApiFamily, ModelAccess]) -> None:
        self.placeholder = f"sk-mur-{os.urandom(24).hex()}"
        self.steps = GateSteps(services={PORT: self._connect})
        self._access = access
        self._tools: ToolServer | None = None
        self._traffic: TaskTraffic | None = None
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self._server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, logger=_SILENT, keepalive_timeout=IDLE_SECONDS
        )

    @asynccontextmanager
    async def serving(
        self, sandbox: RecordedSandbox, context: TaskContext, tools: Iterable[Tool]
    ) -> AsyncIterator[TaskTraffic]:
        """Opens the gateway for one task. When the block is left, all of that task's requests are in the trace."""
        traffic = self._traffic = TaskTraffic(sandbox, context)
        self._tools = ToolServer(tools, sandbox.secrets)
        try:
            yield traffic
        finally:
            self._traffic = None
            await traffic.close()

    async def aclose(self) -> None:
        for connection in self._server.connections:
            connection.force_close()
        for client in filter(None, (each.client for each in self._access.values())):
            await client.aclose()

    async def _connect(self) -> ByteStream:
        ours, theirs = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(self._server, ours)
        return await SocketStream.of(theirs)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not (traffic := self._traffic):
            return _refusal(RefusedError("no task is running", HTTPStatus.FORBIDDEN))
        try:
            with traffic.serving():
                return await self._answer(request, traffic)
        except ConnectionError:
            pass
        except Exception as error:  # such as a trace that cannot be written: nothing may go on unrecorded
            traffic.stop(
                error if isinstance(error, MurError) else MurError("E-RUN-001", f"an internal error: {error!r}")
            )
        if request.transport:
            request.transport.abort()
        return web.Response(status=HTTPStatus.INTERNAL_SERVER_ERROR)

    async def _answer(self, request: web.BaseRequest, traffic: TaskTraffic) -> web.StreamResponse:
        try:
            return await self._route(request, traffic)
        except RefusedError as refused:
            traffic.note("refused", f"{request.method} {request.path}", str(refused), refused.status)
            if request.method == "POST" and refused.status != HTTPStatus.NOT_FOUND:
                traffic.last_failure = f"the gateway refused a request: {refused}"
            return _refusal(refused)

    async def _route(self, request: web.BaseRequest, traffic: TaskTraffic) -> web.StreamResponse:
        method, path = request.method, request.rel_url.raw_path
        if path == "/mcp" and self._tools:
            self._authenticate(request)
            if method != "POST":  # a client asks whether the server has anything to say unasked
                return web.Response(status=HTTPStatus.METHOD_NOT_ALLOWED, headers={"allow": "POST"})
            return await self._tools.answer(request, await _read_body(request), traffic)
        for family, access in self._access.items():
            if not path.startswith(base := f"/{family}/v1/"):
                continue
            route = path.removeprefix(base[:-1])
            exchange = Exchange(access, traffic, request, route)
            wire = next((each for each in _FORMATS[family] if each.api.route == route), None)
            if (method, route) == ("GET", "/models"):
                self._authenticate(request)
                return await exchange.list_models()
            if method == "POST" and (wire or (family, route) == ("anthropic", "/messages/count_tokens")):
                self._authenticate(request)
                async with self._slots:
                    data = await _read_body(request)
                    return await (exchange.infer(wire, data) if wire else exchange.count_tokens(data))
        raise RefusedError("the gateway serves only the routes that inference needs", HTTPStatus.NOT_FOUND)

    def _authenticate(self, request: web.BaseRequest) -> None:
        given = [request.headers.get(name, "").split(" ")[-1] for name in ("authorization", "x-api-key", "api-key")]
        if not any(hmac.compare_digest(each.encode(errors="replace"), self.placeholder.encode()) for each in given):
            raise RefusedError(
                "the key is not the one that this session has put in the environment", HTTPStatus.UNAUTHORIZED
            )


async def _read_body(request: web.BaseRequest) -> bytes:
    """The request's body. One that was sent compressed is counted, checked and passed on as it is unpacked."""
    data = bytearray()
    with suppress(web.RequestPayloadError, HttpProcessingError):
        async for piece in request.content.iter_any():
            data += piece
            if len(data) > MAX_REQUEST_BYTES:
                too_large = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
                raise RefusedError(
                    f"the request is over the gateway's limit of {MAX_REQUEST_BYTES >> 20} MiB", too_large
                )
        return bytes(data)
    raise RefusedError("the request cannot be checked, since its body cannot be unpacked")


def _refusal(refused: RefusedError) -> web.Response:
    return web.json_response(refused.body, status=refused.status, headers={"x-should-retry": "false"})
