"""One container, from before it is created until it is gone."""

import asyncio
import contextlib
import json
import struct
import time
from http import HTTPStatus
from typing import Any

import h11

from murmur.engines.contract import MAX_DIAGNOSTIC_BYTES, ExitInfo
from murmur.engines.docker.daemon import CALL_SECONDS, Daemon, connection_lost, explain
from murmur.engines.docker.endpoint import NONSENSE, RefusalError, reading_answers, refusal
from murmur.engines.socket_attachment import SocketAttachment
from murmur.errors import Notice, Notify
from murmur.threads import in_thread
from murmur_sandbox.protocol import WINDOW

_OUTPUT_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1


class Container(SocketAttachment):
    """An `Attachment`. It is known by name from the start, so that it can be removed whatever fails."""

    def __init__(self, daemon: Daemon, name: str, notify: Notify) -> None:
        self._daemon = daemon
        self._name = name
        self._path = f"/containers/{name}"
        self._notify = notify
        self._since = int(time.time()) - 60  # the daemon's clock may be behind
        self._diagnostics = b""
        self._has_spoken = False

    async def start(self, settings: dict[str, Any]) -> None:
        await in_thread(lambda: self._daemon.call("POST", "/containers/create", settings, name=self._name))
        try:
            async with asyncio.timeout(CALL_SECONDS):
                await self._attach()  # first, or early output is lost
        except TimeoutError:
            raise TimeoutError("timed out") from None  # asyncio's has no words
        await in_thread(lambda: self._daemon.call("POST", f"{self._path}/start"))

    async def _attach(self) -> None:
        """On the event loop, since a blocking socket would cost each session two threads."""
        self.reader, self.writer = await self._daemon.open_connection(limit=WINDOW)
        http = h11.Connection(h11.CLIENT)
        path = self._daemon.target(f"{self._path}/attach", stream="1", stdin="1", stdout="1", stderr="1")
        headers = [("Host", "docker"), ("Connection", "Upgrade"), ("Upgrade", "tcp"), ("Content-Length", "0")]
        self.writer.write(http.send(h11.Request(method="POST", target=path, headers=headers)))
        try:
            http.receive_data(await self.reader.readuntil(b"\r\n\r\n"))
            status = getattr(http.next_event(), "status_code", None)
        except asyncio.IncompleteReadError:
            raise ConnectionResetError("it was closed with no answer") from None
        except (asyncio.LimitOverrunError, h11.ProtocolError):
            raise ConnectionError(NONSENSE) from None
        if status not in (101, 200):
            raise refusal(status, await self._complaint(http))

    async def _complaint(self, http: h11.Connection) -> bytes:
        """Podman sets a container up when it is attached to, so this is where it says what it cannot do."""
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
                    self._has_spoken = True
                    return data
                self._diagnostics = (self._diagnostics + data)[-MAX_DIAGNOSTIC_BYTES:]
        return b""

    async def exit_info(self) -> ExitInfo:
        self.hang_up()
        try:
            with reading_answers():
                events = await in_thread(self._last_events)
                deaths = [event for event in events if event.get("Action") == "die"]
                code = int(deaths[-1]["Actor"]["Attributes"]["exitCode"]) if deaths else None
        except OSError as error:
            raise connection_lost(explain(error)) from None
        if code == 0 and self._has_spoken:  # the runtime leaves in peace only when its stdin closes
            raise connection_lost("the sandbox's channel was closed")
        # `oom` is sent for any process in the container, so it must come just before the end, with no `kill`.
        causes = [event for event in events if event.get("Action") in ("oom", "kill")]
        oom = code == 137 and bool(causes) and causes[-1]["Action"] == "oom"
        return ExitInfo(code, oom, self._diagnostics.decode(errors="replace"))

    def _last_events(self) -> list[dict[str, Any]]:
        """The container has removed itself, but the daemon remembers its latest events."""
        self._until_removed(seconds=10)
        query = {"since": str(self._since), "filters": json.dumps({"container": [self._name]})}
        if self._daemon.is_podman:  # it gives none if `until` has passed
            query["stream"] = "false"
        else:  # in whole seconds, the daemon would miss the last or wait for the next
            query["until"] = f"{time.time():.6f}"
        return [*map(json.loads, self._daemon.call("GET", "/events", None, 10, **query).splitlines())]

    async def stop(self) -> None:
        self.hang_up()
        try:
            await in_thread(self._remove)
        except OSError as error:
            hint = f"if it is still there, run `docker rm -f {self._name}`"
            self._notify(Notice("warning", f"cannot remove the container: {explain(error)}", hint))

    def _remove(self) -> None:
        try:
            self._daemon.call("DELETE", self._path, force="1", v="1")
        except RefusalError as error:
            if error.status == HTTPStatus.CONFLICT:  # it is removing itself
                self._until_removed(seconds=30)
            elif error.status != HTTPStatus.NOT_FOUND:
                raise

    def _until_removed(self, seconds: float) -> None:
        try:
            self._daemon.call("POST", f"{self._path}/wait", None, seconds, condition="removed")
        except RefusalError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
