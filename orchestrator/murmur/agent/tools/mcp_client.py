"""JSON-RPC with one run of an MCP server, over its stdin and stdout. Nothing that it sends is trusted."""

import asyncio
import itertools
from contextlib import suppress
from typing import Any

from murmur.agent.tools.executables import MAX_OUTPUT_BYTES, MAX_STDERR_BYTES
from murmur.engines.command import Command
from murmur.sandbox.logs import ProgramLog
from murmur.secrets import Secrets
from murmur.text import compact_json, parse_json, shorten, stderr_tail

Json = dict[str, Any]

HANDSHAKE_VERSION = "2025-11-25"  # the last that has one
STATELESS_VERSION = "2026-07-28"
GRACE_SECONDS = 1

_CLIENT = {"name": "mur", "version": "1"}
_STATELESS = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}


class McpError(Exception):
    """A request to an MCP server failed. The text completes the sentence "the server ..."."""


class McpClient:
    """The connection to one process of an MCP server."""

    def __init__(self, command: Command, log: ProgramLog, secrets: Secrets) -> None:
        self._command = command
        self._log = log
        self._secrets = secrets
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._envelope: Json = {}
        self._stderr = ""
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._writing = asyncio.create_task(self._write())
        self._logging = asyncio.create_task(self._log_stderr())
        self._reading = asyncio.create_task(self._read())

    @property
    def is_alive(self) -> bool:
        return not self._reading.done()

    async def open(self) -> None:
        """Opens the connection with a handshake, or, if the server refuses that, in the stateless revision.

        The handshake comes first, since older servers may crash or fall silent at a method that they lack.
        """
        try:
            hello = {"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _CLIENT}
            await self.request("initialize", hello)
            self._send({"method": "notifications/initialized"})
        except McpError as first:
            if not self.is_alive:
                raise
            self._envelope = {"_meta": _STATELESS}
            try:
                await self.request("server/discover", {})
            except McpError as second:  # either may hold the reason
                raise McpError(f"{first}; then it {second}") from None

    async def request(self, method: str, params: Json) -> Json:
        number = next(self._ids)
        response = self._pending[number] = asyncio.get_running_loop().create_future()
        self._send({"id": number, "method": method, "params": params | self._envelope})
        try:
            await asyncio.wait([response, self._reading], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._send({"method": "notifications/cancelled", "params": {"requestId": number}})
            raise
        finally:
            del self._pending[number]
        match self._secrets.mask_json(response.result()) if response.done() else None:
            case None:
                raise McpError(self._reading.result())
            case {"result": dict(result)}:
                return result
            case {"error": {"message": str(message)}}:
                raise McpError(f"refused {method}: {shorten(message, 2000)}")
        raise McpError(f"answered {method} with neither a result nor an error")

    async def close(self) -> None:
        """Stops the server: first by closing its input, and then with SIGTERM."""
        try:
            self._writing.cancel()
            self._command.stdin.write_eof()
            await asyncio.wait([self._reading], timeout=GRACE_SECONDS)
            if self.is_alive:
                self._command.signal("SIGTERM")
                await asyncio.wait([self._reading], timeout=GRACE_SECONDS)
        finally:
            self._reading.cancel()
            self._logging.cancel()
            self._command.close()

    def _send(self, message: Json) -> None:
        """Queues a message. One task does the writing, so that a call which is cancelled never leaves half a line."""
        if len(self._unsent) <= MAX_OUTPUT_BYTES:
            self._unsent += compact_json({"jsonrpc": "2.0", **message}) + b"\n"
            self._has_unsent.set()

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while await self._has_unsent.wait():
                data, self._unsent = bytes(self._unsent), bytearray()
                self._has_unsent.clear()
                await self._command.stdin.write(data)

    async def _read(self) -> str:
        """Handles the server's messages until it ends, and returns how it ended."""
        line = bytearray()
        with suppress(ConnectionError):
            while data := await self._command.stdout.read():
                *line_ends, rest = data.split(b"\n")
                for line_end in line_ends:
                    self._receive(bytes(line + line_end))
                    line.clear()
                    await asyncio.sleep(0)  # a flood must not hold up other sessions
                line += rest
                if len(line) > MAX_OUTPUT_BYTES:
                    return f"sent a message of over {MAX_OUTPUT_BYTES >> 20} MiB"
        await asyncio.wait([self._logging], timeout=GRACE_SECONDS)
        return f"ended{stderr_tail(self._stderr)}"

    def _receive(self, line: bytes) -> None:
        try:
            message = parse_json(line)
        except ValueError:
            self._log.write(line.decode(errors="replace"))  # many servers print a banner
            return
        match message:
            case {"method": "ping", "id": number}:
                self._send({"id": number, "result": {}})
            case {"method": _, "id": number}:
                self._send({"id": number, "error": {"code": -32601, "message": "Method not found"}})
            case {"id": int(number)} if number in self._pending and not self._pending[number].done():
                self._pending[number].set_result(message)

    async def _log_stderr(self) -> None:
        data = None
        while data != b"":
            data = b""
            with suppress(ConnectionError):
                data = await self._command.stderr.read()
            self._stderr = (self._stderr + self._log.feed(data))[-MAX_STDERR_BYTES:]
