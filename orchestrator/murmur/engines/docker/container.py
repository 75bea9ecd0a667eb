"""A sandbox's container: its start, its channel, its exit status and its removal."""

import asyncio
import contextlib
import json
import struct
import time
from http import HTTPStatus
from typing import Any

import h11
from docker.errors import APIError, NotFound

from murmur.engines.contract import MAX_DIAGNOSTIC_BYTES, ExitInfo
from murmur.engines.docker.daemon import CALL_SECONDS, Daemon
from murmur.engines.docker.errors import INVALID_REPLY, api_error, as_os_errors, connection_lost, exec_refusal, explain
from murmur.engines.socket_attachment import SocketAttachment
from murmur.errors import Notice, Notify
from murmur.threads import in_thread
from murmur_sandbox.protocol import WINDOW

_OUTPUT_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
EXIT_SECONDS = 1
SIZE_SECONDS = 600  # some storage drivers walk the whole image


class Container(SocketAttachment):
    """The `Attachment` of the Docker engine: one container, whose stdin and stdout are the channel.

    We choose its name before it is created, so that it can be removed whichever step fails.
    """

    def __init__(self, daemon: Daemon, name: str, notify: Notify) -> None:
        self._daemon = daemon
        self._name = name
        self._notify = notify
        self._since = int(time.time()) - 60  # the daemon's clock may be behind
        self._diagnostics = b""
        self._has_output = False

    async def start(self, settings: dict[str, Any]) -> None:
        """Creates the container, attaches to it and starts it. Raises OSError; call `stop` even then."""
        api = self._daemon.api
        with as_os_errors():
            await in_thread(lambda: api.create_container_from_config(settings, self._name))  # type: ignore[no-untyped-call]
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    await self._attach()  # before the start, or early output is lost
            except TimeoutError:
                raise TimeoutError("timed out") from None  # asyncio's has no message
            await in_thread(lambda: api.start(self._name))

    async def _attach(self) -> None:
        """Connects to the container's stdin and stdout.

        This uses asyncio, since docker-py's blocking socket would cost each sandbox two threads.
        """
        self.reader, self.writer = await self._daemon.open_connection(limit=WINDOW)
        http = h11.Connection(h11.CLIENT)
        path = self._daemon.versioned(f"/containers/{self._name}/attach?stream=1&stdin=1&stdout=1&stderr=1")
        headers = [("Host", "docker"), ("Connection", "Upgrade"), ("Upgrade", "tcp"), ("Content-Length", "0")]
        self.writer.write(http.send(h11.Request(method="POST", target=path, headers=headers)))
        try:
            http.receive_data(await self.reader.readuntil(b"\r\n\r\n"))
            status = getattr(http.next_event(), "status_code", None)
        except asyncio.IncompleteReadError:
            raise ConnectionResetError("it was closed with no answer") from None
        except (asyncio.LimitOverrunError, h11.ProtocolError):
            raise ConnectionError(INVALID_REPLY) from None
        if status not in (101, 200):
            raise api_error(status, await self._error_body(http))

    async def _error_body(self, http: h11.Connection) -> bytes:
        """Reads the body of a refused attach. Podman sets a container up at the attach, so its errors come here."""
        body = b""
        with contextlib.suppress(h11.ProtocolError, OSError):
            async with asyncio.timeout(1):
                while isinstance(event := http.next_event(), h11.Data) or event is h11.NEED_DATA:
                    if isinstance(event, h11.Data):
                        body += event.data
                    else:
                        http.receive_data(await self.reader.read(MAX_DIAGNOSTIC_BYTES))
        return body

    async def read(self) -> bytes:
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while True:
                stream, size = _OUTPUT_HEADER.unpack(await self.reader.readexactly(_OUTPUT_HEADER.size))
                data = await self.reader.readexactly(size)
                if stream == _STDOUT and data:
                    self._has_output = True
                    return data
                self._diagnostics = (self._diagnostics + data)[-MAX_DIAGNOSTIC_BYTES:]
        return b""

    async def exit_info(self) -> ExitInfo:
        self.disconnect()
        try:
            with as_os_errors():
                await in_thread(lambda: self._wait_until_removed(seconds=10))
                events = await in_thread(lambda: self._events(self._since))
                exits = [event for event in events if event.get("Action") == "die"]
                code = int(exits[-1]["Actor"]["Attributes"]["exitCode"]) if exits else None
        except OSError as error:
            raise connection_lost(explain(error)) from None
        diagnostics = self._diagnostics.decode(errors="replace")
        if not self._has_output and (refusal := exec_refusal(diagnostics, is_snap=self._daemon.is_snap)):
            raise refusal
        if code == 0 and self._has_output:  # the runtime exits with 0 only when its stdin closes
            raise connection_lost("the sandbox's channel was closed")
        # `oom` is sent for any process in the container, so it must come just before the end, with no `kill`.
        causes = [event for event in events if event.get("Action") in ("oom", "kill")]
        oom = code == 137 and bool(causes) and causes[-1]["Action"] == "oom"
        return ExitInfo(code, oom, diagnostics)

    async def had_memory_kill(self, since: float) -> bool:
        with contextlib.suppress(OSError), as_os_errors():  # a lost daemon closes the channel too, and is named then
            return any(event.get("Action") == "oom" for event in await in_thread(lambda: self._events(since)))
        return False

    async def root_bytes(self) -> int:
        with as_os_errors():
            reply = await in_thread(lambda: self._daemon.get(f"/containers/{self._name}/json", SIZE_SECONDS, size="1"))
            return int(reply.json().get("SizeRw") or 0)

    def _events(self, since: float) -> list[dict[str, Any]]:
        """The container's latest events, which the daemon keeps after the container has removed itself.

        docker-py's `events` has no timeout, hides a lost connection, and lacks the option that Podman needs.
        """
        query = {"since": f"{since:.6f}", "filters": json.dumps({"container": [self._name]})}
        if self._daemon.is_podman:  # it gives none if `until` has passed
            query["stream"] = "false"
        else:  # in whole seconds, the daemon would miss the last or wait for the next
            query["until"] = f"{time.time():.6f}"
        return [*map(json.loads, self._daemon.get("/events", 10, **query).content.splitlines())]

    async def stop(self) -> None:
        self.disconnect()
        try:
            with as_os_errors():
                await in_thread(self._remove)
        except OSError as error:
            hint = f"if it is still there, run `docker rm -f {self._name}`"
            self._notify(Notice("warning", f"cannot remove the container: {explain(error)}", hint))

    def _remove(self) -> None:
        # A program of ours exits as its stdin closes, and the container removes itself. To kill it takes Docker longer.
        if self._has_output and not self._daemon.is_podman:
            with contextlib.suppress(OSError):
                self._wait_until_removed(EXIT_SECONDS)
                return
        try:
            self._daemon.api.remove_container(self._name, force=True, v=True)
            return
        except NotFound:
            return
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:  # a conflict means that it is removing itself
                raise
        self._wait_until_removed(seconds=30)

    def _wait_until_removed(self, seconds: int) -> None:
        with contextlib.suppress(NotFound):
            self._daemon.api.wait(self._name, seconds, condition="removed")
