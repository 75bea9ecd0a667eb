"""Offers the capsule's own tools, such as the one that calls its peers, to an external agent: MCP over HTTP."""

import asyncio
import time
from collections.abc import Iterable
from http import HTTPStatus

from aiohttp import web

from murmur.agent.gateway.refusals import RefusedError
from murmur.agent.gateway.task_traffic import TaskTraffic
from murmur.agent.tools.contract import TaskError, Tool, ToolResult
from murmur.agent.tools.mcp_client import HANDSHAKE_VERSION
from murmur.drivers.api import Json, flat_schema
from murmur.secrets import Secrets
from murmur.tasks.outcome import Outcome
from murmur.text import compact_json, parse_json

KEEP_ALIVE_SECONDS = 10  # a client gives up on a response that is silent for long, and a peer may take minutes

_VERSIONS = (HANDSHAKE_VERSION, "2025-06-18", "2025-03-26")
_METHOD_NOT_FOUND, _INVALID_PARAMS = -32601, -32602


class ToolServer:
    """An MCP server with tools alone. It keeps no state between requests."""

    def __init__(self, tools: Iterable[Tool], secrets: Secrets) -> None:
        self._tools = {tool.schema.name: tool for tool in tools}
        self._secrets = secrets

    async def answer(self, request: web.BaseRequest, data: bytes, traffic: TaskTraffic) -> web.StreamResponse:
        try:
            message = parse_json(data)
        except ValueError:
            message = None
        match message:
            case {"id": _, "method": "tools/call", "params": {"name": str(name)} as params} if name in self._tools:
                arguments = params.get("arguments")
                call = self._call(self._tools[name], arguments if isinstance(arguments, dict) else {}, traffic)
                return await _answer_when_done(request, message["id"], asyncio.create_task(call))
            case {"id": _, "method": str()}:
                return web.json_response({"jsonrpc": "2.0", "id": message["id"], **self._at_once(message)})
            case dict():  # a notification
                return web.Response(status=HTTPStatus.ACCEPTED)
        raise RefusedError("an MCP message must be one JSON object")

    def _at_once(self, message: Json) -> Json:
        match message:
            case {"method": "initialize", "params": {"protocolVersion": asked}}:
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "mur", "version": "1"}}
                return {"result": {"protocolVersion": asked if asked in _VERSIONS else HANDSHAKE_VERSION, **about}}
            case {"method": "ping"}:
                return {"result": {}}
            case {"method": "tools/list"}:
                schemas = (tool.schema for tool in self._tools.values())
                listed = [
                    {"name": each.name, "description": each.description, "inputSchema": flat_schema(each.parameters)}
                    for each in schemas
                ]
                return {"result": {"tools": listed}}
            case {"method": "tools/call"}:
                return {"error": {"code": _INVALID_PARAMS, "message": f"the tools are: {', '.join(self._tools)}"}}
        return {"error": {"code": _METHOD_NOT_FOUND, "message": "this server has only tools"}}

    async def _call(self, tool: Tool, arguments: Json, traffic: TaskTraffic) -> Json:
        invocation = tool.start(arguments, traffic.context)
        try:
            await invocation.wait()
            result = invocation.finish()
        except TaskError as error:
            traffic.stop(Outcome("failed", error=error))
            result = ToolResult(error.message, is_error=True)
        traffic.progress_at = time.monotonic()
        return {"content": [{"type": "text", "text": self._secrets.mask(result.text)}], "isError": result.is_error}


async def _answer_when_done(request: web.BaseRequest, call_id: object, call: asyncio.Task[Json]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    try:
        await response.prepare(request)
        while not (await asyncio.wait([call], timeout=KEEP_ALIVE_SECONDS))[0]:
            await response.write(b": working\n\n")
    finally:
        call.cancel()
        await asyncio.wait([call])  # so that a peer's task is withdrawn before ours ends
    await response.write(b"data: %s\n\n" % compact_json({"jsonrpc": "2.0", "id": call_id, "result": call.result()}))
    return response
