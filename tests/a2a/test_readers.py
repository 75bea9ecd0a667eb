"""Clients that read a response slowly, or not at all."""

import asyncio
import gc
import socket
import subprocess
import weakref

import httpx
import pytest
from h2.connection import H2Connection
from h2.settings import SettingCodes
from starlette.responses import Response

from murmur.a2a import connections
from tests.a2a.capsules import Running, message, request
from tests.a2a.test_server import GET, client_of, start
from tests.support.project import eventually


def connected(address):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.connect(address)
    return client


def http_2_get(window):
    connection = H2Connection()
    connection.initiate_connection()
    connection.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
    connection.increment_flow_control_window(1 << 30)
    headers = {":method": "GET", ":path": "/", ":scheme": "http", ":authority": "localhost"}
    connection.send_headers(1, list(headers.items()), end_stream=True)
    return connection.data_to_send()


@pytest.mark.parametrize("http2", [False, True])
def test_a_reader_that_needs_longer_than_the_deadline_gets_its_whole_answer(monkeypatch, http2):
    monkeypatch.setattr(connections, "READ_SECONDS", 1)

    async def scenario():
        server, listening = start(Response(bytes(6 << 20)))
        size = 0
        async with client_of(listening, http1=not http2, http2=http2) as client, client.stream("GET", "/") as response:
            async for chunk in response.aiter_raw():
                size += len(chunk)
                await asyncio.sleep(len(chunk) / 3e6)
        await server.stop()
        return size

    assert asyncio.run(scenario()) == 6 << 20


@pytest.mark.parametrize(
    ("sent", "size"),
    [(GET, 8 << 20), (GET * 1000, 10_000), (http_2_get(1 << 30), 8 << 20), (http_2_get(0), 8 << 20)],
    ids=["one answer", "many small answers", "HTTP/2", "HTTP/2 with no window"],
)
def test_a_client_that_does_not_read_is_dropped_and_its_answers_are_freed(monkeypatch, caplog, sent, size):
    monkeypatch.setattr(connections, "READ_SECONDS", 0.2)
    monkeypatch.setattr(connections, "COLLECT_SECONDS", 0.4)
    answers = []

    async def app(scope, receive, send):
        response = Response(bytes(size))
        answers.append(weakref.ref(response))
        await response(scope, receive, send)

    def is_reset(client):
        return client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def are_freed():
        return answers and not any(answer() for answer in answers)

    async def scenario():
        server, listening = start(app)
        with connected(listening.getsockname()) as client:
            client.sendall(sent)
            await asyncio.to_thread(eventually, lambda: is_reset(client))
            await asyncio.to_thread(eventually, are_freed)
        await server.stop()

    gc.disable()  # a quiet server allocates too little to start the collector
    try:
        asyncio.run(scenario())
    finally:
        gc.enable()
    assert not caplog.records


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_a_capsule_that_has_ended_waits_for_its_caller_to_read_the_answer(project, method):
    project.scripted(["x" * 2_000_000])
    worker = Running(*project.start_session())
    transport = httpx.HTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)])
    send = request(method, message=message())
    with httpx.Client(transport=transport, timeout=60) as http, http.stream("POST", worker.url, json=send) as response:
        eventually(lambda: worker.session.events("session_end"))
        with pytest.raises(subprocess.TimeoutExpired):
            worker.process.wait(timeout=3.2)  # long enough for a heartbeat
        whole = response.read()
    assert (whole.count(b"x" * 2_000_000), b"TASK_STATE_COMPLETED" in whole) == (1, True)
    worker.process.communicate(timeout=30)
    assert worker.process.returncode == 0
