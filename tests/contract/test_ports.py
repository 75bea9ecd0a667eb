"""`sandbox.ports` and `-p`."""

import re
import shlex
import socket
from pathlib import Path

import httpx
import pytest

from tests.support import dev_server
from tests.support.project import bash, eventually
from tests.support.servers import free_port

SERVER = ["python3", "-c", Path(dev_server.__file__).read_text(), "3000"]


def announced(process, port=3000):
    while not (
        found := re.search(
            rf"port {port} of the sandbox is at (http://127\.0\.0\.1:\d+)", line := process.stderr.readline()
        )
    ):
        assert line
    return found[1]


def test_a_browser_loads_the_agents_dev_server_and_talks_over_a_websocket(project, page):
    port = free_port()
    project.scripted([bash(shlex.join(SERVER)), "done"], sandbox={"ports": [f"{port}:3000"]})
    process, session, _ = project.start_session("--task", "Serve it.")
    assert announced(process) == f"http://127.0.0.1:{port}"
    page.goto(f"http://localhost:{port}")
    assert page.inner_text("h1") == "Made in the sandbox"
    page.get_by_text("hello").wait_for()
    page.evaluate("socket.send('reload')")
    page.get_by_text("RELOAD", exact=True).wait_for()
    process.terminate()
    page.get_by_text("closed").wait_for()
    process.wait(30)
    assert session.event("port_exposed").items() >= {"port": 3000, "host_port": port}.items()
    assert session.events("network") == []
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("command", ["exec", "shell"])
def test_a_flag_replaces_the_manifests_entry_and_a_request_waits_for_the_server(project, serve, command):
    project.scripted(sandbox={"ports": [f"{serve().port}:3000"]})
    process = project.start(command, "-p", "0:3000", "--", "sh", "-c", 'sleep 0.5; exec "$@"', "-", *SERVER)
    assert "Made in the sandbox" in httpx.get(announced(process), trust_env=False, timeout=30).text


def test_a_bare_port_is_the_same_on_both_sides_and_only_on_the_loopback(project):
    port = free_port()
    project.scripted()
    process = project.start("exec", "--publish", port, "--", *SERVER[:-1], port)
    assert announced(process, port) == f"http://127.0.0.1:{port}"
    eventually(lambda: httpx.get(f"http://127.0.0.1:{port}", trust_env=False, timeout=30).is_success)
    listening = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()]
    assert [row[1] for row in listening if row[1].endswith(f":{port:04X}") and row[3] == "0A"] == [
        f"0100007F:{port:04X}"
    ]
