"""The real gate, between streams that are in memory. No socket is opened, and no name is looked up."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from unittest.mock import patch

import h11

from murmur.network import internet
from murmur.network.batcher import NetworkEventBatcher
from murmur.network.dialer import Dialer
from murmur.network.gate import Gate
from murmur.network.policy import Policy

POLICY = Policy.parse(["a.test", "a.test:80", "192.0.2.0/24", "2001:db8::/32"])
ANSWER = b"HTTP/1.1 204 No Content\r\n\r\n"


class Client:
    """A scripted client. It leaves once it has sent everything, and the gate has nothing more to do."""

    at_eof = False

    def __init__(self, arriving):
        self.arriving, self.received = list(reversed(arriving)), b""
        self.left, self.closed = asyncio.Event(), False

    async def read(self):
        if not self.arriving:
            await self.left.wait()
        return self.arriving.pop() if self.arriving else b""

    async def write(self, data):
        self.received += data

    def write_eof(self):
        pass

    def close(self):
        self.closed = True


class Origin(Client):
    """A server that answers each request when it is whole."""

    def __init__(self):
        super().__init__([])
        self.requests, self._answers, self._http = [], asyncio.Queue(), h11.Connection(h11.SERVER)

    async def read(self):
        return await self._answers.get()

    async def write(self, data):
        self.received += data
        self._http.receive_data(data)
        with suppress(h11.ProtocolError):
            while isinstance(event := self._http.next_event(), h11.Event):
                if isinstance(event, h11.Request):
                    self.requests.append([event, b""])
                elif isinstance(event, h11.Data):
                    self.requests[-1][1] += event.data
                else:
                    self._answers.put_nowait(ANSWER)
                    self._http.send(h11.Response(status_code=204, headers=[]))
                    self._http.send(h11.EndOfMessage())
                    self._http.start_next_cycle()

    def write_eof(self):
        self._answers.put_nowait(b"")


@dataclass
class GateResult:
    """What one connection through the gate led to: the client's answer, the servers dialled, and the denials."""

    answer: bytes = b""
    origins: list = field(default_factory=list)  # each with the host and the port that were dialled
    denied: list = field(default_factory=list)

    @property
    def requests(self):
        return [(where, *request) for where, origin in self.origins for request in origin.requests]

    @property
    def outcome(self):
        return self.answer, [where for where, _ in self.origins], self.requests, self.denied


def through_the_gate(arriving):
    result = GateResult()

    async def connect(_policy, verdict):
        result.origins.append(((verdict.destination.host, verdict.destination.port), Origin()))
        return result.origins[-1][1]

    async def dial_inside(_address, _port):
        raise ConnectionRefusedError

    def record(event):
        if event.decision == "denied":
            result.denied.append((event.host, event.port, event.reason))

    async def run():
        gate, client = Gate(POLICY, NetworkEventBatcher(lambda: record), dial_inside), Client(arriving)
        watching = asyncio.create_task(gate.watch())
        gate.accept(client, 0)
        for _ in range(2):
            for _ in range(60):
                await asyncio.sleep(0)
            client.left.set()
        assert client.closed, "the connection outlived its client"
        assert not watching.done(), watching.exception()
        result.answer = client.received

    with (
        patch.object(internet, "_connect", connect),
        patch.object(internet, "proxy_for", return_value=None),
        patch.object(Dialer, "encrypt"),
    ):
        asyncio.run(run())
    return result
