"""Published ports: what is refused, and where many sessions run at once. tests/contract has the rest."""

import json
import shlex
import socket
import textwrap
from contextlib import ExitStack

import httpx
import pytest

from murmur import Sandbox
from tests.contract.test_ports import SERVER
from tests.rig.rigs import case, rig_test, scripted, write_rig
from tests.serve.served import Served
from tests.support.project import bash, eventually
from tests.support.providers import KEY
from tests.support.servers import free_port


@pytest.fixture
def project(project):
    project.use_engine("bubblewrap")
    return project


def loads(port):
    return "Made in the sandbox" in httpx.get(f"http://127.0.0.1:{port}", trust_env=False, timeout=30).text


@pytest.mark.parametrize("command", [["run", "--task", "Go."], ["exec"], ["shell"], ["claude"], ["codex"]], ids=str)
def test_a_port_in_use_is_an_error_before_anything_runs(project, serve, command):
    project.scripted(sandbox={"setup": ["touch ran"]})
    port, rest = serve().port, ["true"] * (command == ["exec"])
    done = project.mur(*command, "-p", f"{port}:3000", *rest)
    assert (done.returncode, done.stdout, project.sessions()) == (1, "", [])
    assert f"error[E-RUN-010]: port {port} of this machine is in use\n  hint: " in done.stderr


def test_a_port_that_the_policy_leads_to_the_host_is_an_error(project):
    done = project.mur("exec", "--allow", "localhost:3000", "-p", "0:3000", "true")
    assert (done.returncode, "port 3000 of the sandbox cannot be published" in done.stderr) == (1, True)


@pytest.mark.parametrize("bad", ["0", "70000", "70000:80", "web", "80:", "-1", "0.0.0.0:80:80", "80/udp", "٣"])
def test_a_bad_port_is_refused_in_a_manifest_and_in_a_flag(project, bad):
    done = project.mur("exec", "-p", bad, "true")
    assert (done.returncode, "write 3000, or" in done.stderr) == (2, True)
    project.scripted(sandbox={"ports": [bad]})
    done = project.mur("validate")
    assert (done.returncode, f"sandbox.ports[0]: {bad!r}" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("ports", [[80, "81:80"], [80, "80:81"]])
def test_a_port_is_named_once(project, ports):
    project.scripted(sandbox={"ports": ports})
    assert "port 80 again" in project.mur("validate").stderr


def test_yaml_does_not_take_a_mapping_for_a_number_and_the_scope_shows_it(project):
    project.write("murmur.yaml", "name: a\nversion: '1'\nsandbox:\n  ports: [3000, 2222:22, 0:81, 0:82]\n")
    scope = json.loads(project.mur("run", "--explain-scope", "--json", "-p", "4000:3000").stdout)
    assert [line.rpartition(" at ")[2] for line in scope["ports"]] == ["4000", "2222", *["any free port"] * 2]


@pytest.mark.parametrize(
    ("arguments", "passed_on", "published"),
    [
        (["-p", "Say hello."], "-p Say hello.", []),
        (["--env", "A=1", "-p", "0:3000", "--verbose", "-p", "Go."], "--verbose -p Go.", [3000]),
        (["--", "-p", "42"], "-p 42", []),
        (["resume", "-p", "42"], "resume -p 42", []),
    ],
)
def test_an_agent_keeps_its_own_p(project, tmp_path, arguments, passed_on, published):
    project.write(tmp_path / "bin/claude", '#!/bin/sh\necho "$@"\n').chmod(0o755)
    project.scripted(sandbox={"mounts": {"source": str(tmp_path / "bin"), "target": "/usr/local/bin"}})
    done = project.mur(
        "claude", *arguments, env={"ANTHROPIC_API_KEY": KEY, "PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1"}
    )
    assert done.stdout.endswith(f" {passed_on}\n"), done
    assert [each["port"] for each in project.sessions()[0].events("port_exposed")] == published


def test_each_served_session_has_a_port_and_a_control_socket_of_its_own_once_it_has_a_caller(project, serve):
    project.scripted(
        [bash(f"{shlex.join(SERVER)} >/dev/null 2>&1 &"), "done"], sandbox={"ports": f"{serve().port}:3000"}
    )
    served = Served(project, [".", "--warm", "1"])
    sessions = [served.session_of(served.caller().send(blocking=True)) for _ in range(2)]
    ports = {each.event("port_exposed")["host_port"] for each in sessions}
    assert [loads(port) for port in ports] == [True, True]
    assert all(served.logged(f"port 3000 of the sandbox is at http://127.0.0.1:{port}") for port in ports)
    assert {path.name for path in (project.home / ".murmur/control").iterdir()} == {each.id for each in sessions}
    assert project.mur("shell", "--session", sessions[0].id, "--", "echo", "in").stdout == "in\n"
    served.stop()


def test_the_members_of_a_rig_take_free_ports(project, serve):
    members = {"one": scripted("done", calls=["two"]), "two": scripted("done")}
    write_rig(project, members, case(), sandbox={"ports": [f"{serve().port}:3000"]})
    rig_test(project)
    assert len({each.event("port_exposed")["host_port"] for each in project.sessions()}) == 2


def test_the_python_api_publishes_the_manifests_ports(in_project, capfd):
    port = free_port()
    in_project.scripted(sandbox={"ports": [f"{port}:3000"]})
    with Sandbox(manifest=".") as box:
        box.spawn(SERVER)
        assert (box.expose(3000), loads(port)) == (f"http://127.0.0.1:{port}", True)
    assert capfd.readouterr() == ("", "")


def test_a_port_of_this_machine_is_named_once_in_flags(project):
    done = project.mur("exec", "-p", "8080:3000", "-p", "8080:3001", "true")
    assert (done.returncode, "named twice" in done.stderr) == (2, True)


def test_a_published_port_cannot_be_led_to_the_host_later(project):
    port = free_port()
    project.start("exec", "-p", f"{port}:3000", "--", *SERVER)
    eventually(lambda: project.mur("policy", "show").returncode == 0)
    done = project.mur("policy", "allow", "localhost:3000")
    assert (done.returncode, "E-RUN-010" in done.stderr, loads(port)) == (1, True, True)


def test_connections_wait_for_a_server_whose_backlog_is_full(in_project):
    paused = textwrap.dedent("""
        import os, socket, time
        server = socket.create_server(("127.0.0.1", 3000), backlog=2)
        while True:
            with server.accept()[0] as client:
                client.sendall(b"hello")
            while not os.path.exists("go"):
                time.sleep(0.02)
    """)
    with Sandbox() as box, ExitStack() as stack:
        box.spawn(["python3", "-c", paused])
        address = "127.0.0.1", httpx.URL(box.expose(3000)).port
        assert stack.enter_context(socket.create_connection(address, 30)).recv(5) == b"hello"
        waiting = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(5)]
        box.exec("sleep 0.6; touch go")
        assert [each.recv(5) for each in waiting] == [b"hello"] * 5
