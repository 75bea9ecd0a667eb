"""The HTTP server behind an A2A port, with small apps of the tests' own."""

import asyncio
import signal
import socket
import time

import httpx
import pytest
from starlette.responses import Response

from murmur.a2a.listener import open_port
from murmur.a2a.server import GRACE_SECONDS, Server

GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"


def start(app):
    listening = open_port("127.0.0.1", 0)
    return Server(listening, app), listening


def client_of(listening, **options):
    return httpx.AsyncClient(base_url=f"http://127.0.0.1:{listening.getsockname()[1]}", trust_env=False, **options)


def test_many_servers_share_a_process_and_leave_no_handler_task_or_port():
    def handlers():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    async def scenario():
        before = handlers()
        servers = [start(Response(str(number))) for number in range(5)]
        for number, (server, listening) in enumerate(servers):
            async with client_of(listening) as client:
                assert (await client.get("/")).text == str(number)
                assert (handlers(), listening.get_inheritable()) == (before, False)
                await server.stop()
            assert listening.fileno() == -1
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(scenario())


def test_a_connection_that_came_before_the_server_has_no_nagle_delay():
    with open_port("127.0.0.1", 0) as listening, socket.create_connection(listening.getsockname()):
        accepted, _ = listening.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_client_that_is_still_sending_gets_its_refusal_and_keeps_its_connection():
    ports = set()

    async def refuse(scope, receive, send):
        ports.add(scope["client"][1])
        await Response("no", 413)(scope, receive, send)

    async def scenario():
        server, listening = start(refuse)
        async with client_of(listening) as client:
            assert [(await client.post("/", content=bytes(20 << 20))).status_code for _ in range(2)] == [413] * 2
        await server.stop()

    asyncio.run(scenario())
    assert len(ports) == 1


@pytest.mark.parametrize("stalled", ["the app", "the reader"])
def test_a_stalled_request_does_not_delay_a_stop(stalled, caplog):
    async def scenario(client):
        started = asyncio.Event()

        async def app(scope, receive, send):
            started.set()
            if stalled == "the app":
                await asyncio.Event().wait()
            await Response(bytes(64 << 20))(scope, receive, send)

        server, listening = start(app)
        client.connect(listening.getsockname())
        client.sendall(GET)
        await started.wait()
        began = time.monotonic()
        await server.stop()
        return began

    with socket.socket() as client:
        began = asyncio.run(scenario(client))
        assert time.monotonic() - began < GRACE_SECONDS + 4
    assert not caplog.records
