"""Which Docker daemon the engine finds, and what it makes of one that misbehaves."""

import asyncio
import json
import re
import socketserver
import struct
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from murmur.engines.docker import container, images, owners
from murmur.engines.docker.container import Container
from murmur.engines.docker.daemon import Daemon, DaemonAddress
from murmur.engines.docker.images import Images
from murmur.errors import MurError
from tests.support.project import eventually
from tests.support.servers import Web

NONSENSE = (b"<html>", b"null", b"[1]", b'{"Action": "die"}')


class FakeDaemon(Web):
    """Answers by the last part of the path, with bytes as they stand. With none, it waits for the client to go."""

    def do_GET(self):
        self.read_body()
        answer = self.server.answers.get(self.path.partition("?")[0].rpartition("/")[2], reply(b"{}"))
        self.wfile.write(answer or self.rfile.read())

    do_POST = do_DELETE = do_HEAD = do_GET


def reply(body, status=200, version=b"1.52"):
    head = b"HTTP/1.1 %d \r\nApi-Version: %s\r\nConnection: close\r\n" % (status, version)
    return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


@pytest.fixture
def answers(serve, monkeypatch):
    server = serve(FakeDaemon)
    server.answers = {}
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.port}")
    for name in ("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name, raising=False)
    return server.answers


@pytest.mark.parametrize("start", ["unix:///", "unix://", "unix:/", "http+unix:///"])
def test_a_socket_is_found_however_its_address_starts(monkeypatch, start):
    monkeypatch.setenv("DOCKER_HOST", f"{start}some/where.sock")
    assert DaemonAddress.find().socket_path == "/some/where.sock"


def test_what_is_not_docker_is_no_daemon(answers):
    pages = (reply(b"x" * 10_000, 502), reply(b"{}", 200)[:-1] + b"]", b"SSH-2.0\r\n\r\n")
    for answers["info"] in (*map(reply, NONSENSE[:3]), *pages):
        with pytest.raises(MurError) as raised:
            Daemon.connect()
        assert re.fullmatch(r"no Docker daemon answers at tcp://127\.0\.0\.1:\d+: .{9,600}", raised.value.message)
    answers["_ping"] = reply(b"", version=b"1 \xff")
    with pytest.raises(MurError, match="no Docker daemon answers"):
        Daemon.connect()


def test_nonsense_stops_no_start_and_makes_an_exit_a_lost_connection(answers):
    async def exit_info():
        sandbox = Container(daemon, "name", print)
        await sandbox.start({})
        await sandbox.exit_info()

    daemon = Daemon.connect()
    for nonsense in NONSENSE:
        answers["json"] = answers["events"] = reply(nonsense)
        owners.remove_orphans(daemon)
        assert Images(daemon, print).exists("name")
        with pytest.raises(MurError, match="the connection to Docker was lost: its answer makes no sense"):
            asyncio.run(exit_info())


def test_an_attach_that_stalls_or_sends_endless_headers_fails_the_start(answers, monkeypatch):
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


SNAP = {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}
EXEC_REFUSED = b"exec /usr/bin/python3: operation not permitted\n"


@pytest.mark.parametrize(
    ("info", "refusal", "said"),
    [
        (SNAP, None, "Docker from the snap cannot start the sandbox: its AppArmor profile forbids no-new-privileges"),
        (SNAP, "bind source path does not exist: /tmp/x", "hint: Docker from the snap has its own /tmp"),
        ({}, None, "operation not permitted\n  hint: AppArmor or SELinux may forbid no-new-privileges"),
    ],
)
def test_a_confined_daemon_is_named_as_the_cause_and_the_image_is_not(answers, project, info, refusal, said):
    """The replies are those that users of Docker's snap have reported."""
    answers["info"] = reply(json.dumps(info).encode())
    answers["attach"] = b"HTTP/1.1 101 \r\n\r\n" + struct.pack(">BxxxI", 2, len(EXEC_REFUSED)) + EXEC_REFUSED
    answers["events"] = reply(b'{"Action": "die", "Actor": {"Attributes": {"exitCode": "255"}}}')
    answers["create"] = reply(b'{"Id": "any"}')
    if refusal:
        answers["create"] = reply(json.dumps({"message": refusal}).encode(), 400)
    project.scripted()
    done = project.mur("exec", "true", env={"MURMUR_ENGINE": "docker"})
    assert (done.returncode, "error[E-ENG-003]" in done.stderr, said in done.stderr) == (1, True, True), done.stderr
    assert "Python" not in done.stderr


def test_a_url_or_stray_bytes_are_no_name_for_an_image(answers):
    answers["json"] = reply(b"", 301)
    for name in ("https://registry.test/name", "name\udcff", "./name", "../containers/name"):
        with pytest.raises(MurError, match="that is not the name of an image"):
            Images(Daemon.connect(), print).exists(name)


def test_a_redirect_is_not_followed(answers, serve):
    other = serve()
    answers["info"] = b"HTTP/1.1 302 \r\nLocation: http://127.0.0.1:%d/\r\nContent-Length: 0\r\n\r\n" % other.port
    with pytest.raises(MurError, match="its answer makes no sense"):
        Daemon.connect()
    assert other.connections == 0


@pytest.mark.parametrize("config", ['{"auths": {"registry.test": {"auth": "x"}}}', '{"auths": {"a": 1}}', "[1]"])
def test_a_damaged_docker_config_is_named_as_the_cause(answers, monkeypatch, tmp_path, config):
    (tmp_path / "config.json").write_text(config)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with pytest.raises(MurError, match=r"cannot read Docker's config\.json"):
        Daemon.connect()


@pytest.mark.parametrize("fails", [False, True])
def test_threads_that_need_one_missing_image_share_one_pull_and_its_failure(answers, monkeypatch, fails):
    threads, notices, waiting, result = 20, [], [], Future.result

    def counted_result(future):
        waiting.append(future)
        return result(future)

    def notify(notice):
        """Holds the pull back until every other thread waits for it."""
        notices.append(notice.message)
        eventually(lambda: len(waiting) == threads - 1)
        if not fails:
            answers["json"] = reply(b"{}")

    def prepare(_):
        try:
            outcomes.append(Images(Daemon.connect(), notify).prepare("absent:1"))
        except MurError as error:
            outcomes.append(error.message)

    outcomes = []
    monkeypatch.setattr(images, "Future", type("CountedFuture", (Future,), {"result": counted_result}))
    answers["json"] = reply(b'{"message": "no such image"}', 404)
    answers["create"] = reply(b'{"message": "denied"}', 500) if fails else reply(b'{"progressDetail": {"total": 1}}')
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(prepare, range(threads)))
    assert notices == ["pulling absent:1"]
    assert outcomes == ["cannot get the image absent:1: denied" if fails else "absent:1"] * threads


def test_a_local_daemon_is_asked_about_itself_again_only_after_a_restart_or_a_while(tmp_path, monkeypatch):
    @contextmanager
    def running(name):
        with socketserver.ThreadingUnixStreamServer("daemon.sock", FakeDaemon) as server:
            server.answers = {"info": reply(b'{"Name": "%s"}' % name)}
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            yield server.answers
            server.shutdown()

    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    monkeypatch.setenv("DOCKER_HOST", "unix:///proc/self/cwd/daemon.sock")
    with running(b"first") as answers:
        assert Daemon.connect().claim_sweep()
        answers["info"] = reply(b'{"Name": "changed"}')
        assert (Daemon.connect().info["Name"], Daemon.connect().claim_sweep()) == ("first", False)
    with pytest.raises(MurError, match="no Docker daemon answers"):
        Daemon.connect()
    (tmp_path / "daemon.sock").rename("old.sock")
    with running(b"second") as answers:
        assert Daemon.connect().info["Name"] == "second"
        answers["info"] = reply(b'{"Name": "changed"}')
        monkeypatch.setattr("murmur.engines.docker.daemon.REPORT_SECONDS", 0)
        assert (Daemon.connect().info["Name"], Daemon.connect().claim_sweep()) == ("changed", True)
