"""Our own client for Docker: which daemon it finds, and what it makes of one that misbehaves."""

import asyncio

import pytest

from murmur.engines.docker import container, owners
from murmur.engines.docker.container import Container
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.endpoint import Endpoint
from murmur.engines.docker.images import Images
from murmur.errors import MurError
from tests.support.servers import Web

NONSENSE = (b"<html>", b"null", b"[1]", b'{"Action": "die"}')


class StandIn(Web):
    """Answers by the last part of the path, with bytes as they stand. With none, it waits for the client to go."""

    def do_GET(self):
        self.read_body()
        answer = self.server.answers.get(self.path.partition("?")[0].rpartition("/")[2], reply(b"{}"))
        self.wfile.write(answer or self.rfile.read())

    do_POST = do_DELETE = do_GET


def reply(body, status=200, version=b"1.52"):
    return b"HTTP/1.1 %d \r\nApi-Version: %s\r\nContent-Length: %d\r\n\r\n%s" % (status, version, len(body), body)


@pytest.fixture
def answers(serve, monkeypatch):
    server = serve(StandIn)
    server.answers = {}
    monkeypatch.setattr(Endpoint, "find", lambda: Endpoint("a stand-in", ("127.0.0.1", server.port)))
    return server.answers


@pytest.mark.parametrize("start", ["unix:///", "unix://", "unix:/", "http+unix:///"])
def test_a_socket_is_found_however_its_address_starts(monkeypatch, start):
    monkeypatch.setenv("DOCKER_HOST", f"{start}some/where.sock")
    assert Endpoint.find().socket_path == "/some/where.sock"


def test_what_is_not_docker_is_no_daemon(answers):
    pages = (reply(b"x" * 10_000, 502), reply(b"{}", 200)[:-1] + b"]", b"SSH-2.0\r\n\r\n")
    for answers["info"] in (*map(reply, NONSENSE[:3]), *pages):
        with pytest.raises(MurError, match=r"^no Docker daemon answers at a stand-in: .{9,600}$"):
            Daemon.connect()
    answers["_ping"] = reply(b"", version=b"1 \xff")
    with pytest.raises(MurError, match="no Docker daemon answers"):
        Daemon.connect()


def test_nonsense_stops_no_start_and_makes_an_ending_a_lost_connection(answers):
    async def exit_info():
        sandbox = Container(daemon, "name", print)
        await sandbox.start({})
        await sandbox.exit_info()

    daemon = Daemon.connect()
    for nonsense in NONSENSE:
        answers["json"] = answers["events"] = reply(nonsense)
        owners.sweep(daemon)
        assert Images(daemon, print).exists("name")
        with pytest.raises(MurError, match="the connection to Docker was lost: its answer makes no sense"):
            asyncio.run(exit_info())


def test_an_attach_that_stalls_or_rambles_fails_the_start(answers, monkeypatch):
    async def start():
        sandbox = Container(Daemon.connect(), "name", print)
        try:
            await sandbox.start({})
        finally:
            await sandbox.stop()

    for answers["attach"], seconds, said in ((b"x" * (container.WINDOW + 9), 60, "no sense"), (b"", 0.05, "timed")):
        monkeypatch.setattr(container, "CALL_SECONDS", seconds)
        with pytest.raises(OSError, match=said):
            asyncio.run(start())


def test_a_url_or_stray_bytes_are_no_name_for_an_image(answers):
    answers["json"] = reply(b"", 301)
    for name in ("https://registry.test/name", "name\udcff"):
        with pytest.raises(MurError, match="that is not the name of an image"):
            Images(Daemon.connect(), print).exists(name)
