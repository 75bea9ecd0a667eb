"""The gate's steps come in their order, and no socket opens before the approval."""

import asyncio

import h11

from murmur.network.batcher import NetworkEventBatcher
from murmur.network.entries import parse_entry
from murmur.network.gate import Gate
from murmur.network.policy import Policy, Reason, Verdict
from murmur.network.steps import GateSteps
from murmur.network.upstream import DeniedError
from tests.fuzz.gate import Client


def test_an_approver_opens_what_it_approves_and_a_handler_sees_each_request(serve):
    approved, other = serve(), serve()
    events, asked = [], []

    async def approver(verdict):
        asked.append((verdict.destination.port, approved.connections + other.connections))
        return parse_entry(f"web.test:{approved.port}") if verdict.destination.port == approved.port else None

    def handler(request, destination):
        if request.target == b"/secret":
            raise DeniedError(Verdict(destination, reason=Reason.NOT_LISTED))
        return h11.Request(method=request.method, target="/handled", headers=request.headers)

    async def fetch(gate, server, path):
        url = f"web.test:{server.port}"
        client = Client([f"GET http://{url}{path} HTTP/1.1\r\nHost: {url}\r\nConnection: close\r\n\r\n".encode()])
        gate.accept(client, 0)
        async with asyncio.timeout(30):
            while not client.closed:
                await asyncio.sleep(0.01)
        return int(client.received.split()[1])

    async def run():
        policy, batcher = Policy.parse([], {"web.test": "127.0.0.1"}), NetworkEventBatcher(lambda: events.append)
        gate = Gate(policy, batcher, None, GateSteps(approver, handlers=[handler]))
        return [await fetch(gate, *each) for each in ((other, "/"), (approved, "/"), (approved, "/secret"))]

    assert asyncio.run(run()) == [403, 200, 403]
    assert asked == [(other.port, 0), (approved.port, 0)]
    assert ([path for _, path in approved.requests], other.connections) == (["/handled"], 0)
    assert [event.decision for event in events].count("denied") == 2
