"""An MCP server in the session's sandbox, and its tools as the model sees them."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from murmur.agent.contract import TaskContext
from murmur.agent.tools.contract import RESULT_CHARACTERS, HostCall, Invocation, ToolResult
from murmur.agent.tools.mcp_client import Json, McpClient, McpError
from murmur.artifacts.resolve import ResolvedArtifact
from murmur.drivers.messages import ToolSchema, tool_name
from murmur.sandbox.recorded import RecordedSandbox
from murmur.text import compact_json, cut_middle, shorten
from murmur_sandbox.protocol import Run

START_SECONDS = 120  # some commands download the server first
MAX_TOOLS = 256
MAX_PAGES = 1000
MAX_LISTING_BYTES = 2 << 20
DESCRIPTION_CHARACTERS = 4000


class McpServer:
    """One MCP server of a capsule: starts it, lists its tools and calls them."""

    def __init__(self, sandbox: RecordedSandbox, artifact: ResolvedArtifact, environment: dict[str, str]) -> None:
        assert artifact.entry.mcp
        self.name = artifact.entry.name
        self._sandbox = sandbox
        self._key = (*artifact.key, "mcp", "command")
        self._run = Run(artifact.entry.mcp.command, environment | artifact.entry.mcp.env, has_input=True)
        self._log = sandbox.open_log(f"mcp-{self.name}")
        self._client: McpClient | None = None

    async def start(self, taken: set[str]) -> list["McpTool"]:
        """Starts the server, and returns its tools. Each gets a name that is not in `taken`, and is added there."""
        try:
            async with asyncio.timeout(START_SECONDS):
                listed = await self._list()
        except (McpError, TimeoutError) as error:
            problem = str(error) or f"did not list its tools within {START_SECONDS} s"
            hint = f"it runs in the sandbox, so the image or a mount must hold it; see {self._log.name}"
            raise self._sandbox.capsule.error("E-RUN-006", self._key, f"the server {problem}", hint) from None
        return [McpTool(self, each["name"], self._schema(each, taken)) for each in listed]

    async def call(self, name: str, arguments: Json) -> ToolResult:
        deadline = self._sandbox.capsule.manifest.capabilities.limits.deadline_seconds
        try:
            async with asyncio.timeout(START_SECONDS):
                client = await self._connect()
            async with asyncio.timeout(deadline):
                result = await client.request("tools/call", {"name": name, "arguments": arguments})
        except TimeoutError:
            return ToolResult(f"The call was given up at its deadline of {deadline} s.", is_error=True)
        except McpError as error:
            return ToolResult(f"The server {self.name} {error}", is_error=True)
        if result.get("resultType", "complete") != "complete":
            return ToolResult(f"The server {self.name} asked for input, which cannot be given here.", is_error=True)
        text = self._sandbox.secrets.mask("\n".join(_texts(result)).strip()) or "(no output)"
        return ToolResult(cut_middle(text, RESULT_CHARACTERS), result.get("isError") is True)

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    async def _connect(self) -> McpClient:
        """The client of the running server. A server that has ended is started again."""
        if not self._client or not self._client.is_alive:
            await self.close()
            self._client = McpClient(self._sandbox.runtime.run(self._run), self._log, self._sandbox.secrets)
            try:
                await self._client.open()
            except BaseException:
                await self.close()
                raise
        return self._client

    async def _list(self) -> list[Json]:
        """The tools of every page.

        An empty cursor is a cursor. But some servers end with one, and answer it with the first page again. So the list
        also ends when a used cursor comes with no new tool, and a tool that comes twice counts once.
        """
        client = await self._connect()
        tools: dict[str, Json] = {}
        used: list[object] = []
        while len(used) < MAX_PAGES:
            try:
                page = await client.request("tools/list", {"cursor": used[-1]} if used else {})
            except McpError:
                if used[-1:] != [""] or not client.is_alive:
                    raise
                page = {"tools": []}  # it meant the empty cursor as the end, and so refuses it
            listed = page.get("tools")
            if not isinstance(listed, list) or not all(map(_is_tool, listed)):
                raise McpError("listed its tools in a form that MCP does not define")
            is_repeat = all(tool["name"] in tools for tool in listed)
            tools |= {tool["name"]: tool for tool in listed}
            if len(tools) > MAX_TOOLS or len(compact_json(tools)) > MAX_LISTING_BYTES:
                raise McpError(f"lists over {MAX_TOOLS} tools, or over {MAX_LISTING_BYTES >> 20} MiB of them")
            if (cursor := page.get("nextCursor")) is None or (is_repeat and cursor in used):
                return [tools[name] for name in sorted(tools)]
            used.append(cursor)
        raise McpError(f"lists its tools on over {MAX_PAGES} pages")

    def _schema(self, tool: Json, taken: set[str]) -> ToolSchema:
        name = plain = tool_name(f"{self.name}__{tool['name']}")
        repeats = 1
        while name in taken:  # as a.b and a_b would be
            repeats += 1
            name = f"{plain[:58]}_{repeats}"
        taken.add(name)
        description = shorten(str(tool.get("description") or tool["name"]), DESCRIPTION_CHARACTERS)
        return ToolSchema(name, description, {"properties": {}} | tool.get("inputSchema", {}) | {"type": "object"})


@dataclass
class McpTool:
    """One tool of an MCP server. `own_name` is the server's name for it."""

    server: McpServer
    own_name: str
    schema: ToolSchema

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation:
        return HostCall(lambda: self.server.call(self.own_name, arguments))


def _is_tool(value: object) -> bool:
    return isinstance(value, dict) and type(value.get("name")) is str and type(value.get("inputSchema", {})) is dict


def _texts(result: Json) -> Iterator[str]:
    content = result.get("content")
    if not content and "structuredContent" in result:
        yield compact_json(result["structuredContent"]).decode()
    for block in content if isinstance(content, list) else ():
        match block:
            case {"text": str(text)} | {"resource": {"text": str(text)}} | {"type": "resource_link", "uri": str(text)}:
                yield text
            case {"type": str(kind)}:
                yield f"[murmur] A block of type {kind} was left out: only text reaches the model."
