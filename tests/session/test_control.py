"""The control socket, through which another process of the user's reaches a running session."""

import asyncio
import os
import signal
import stat
import subprocess

import pytest

from murmur.errors import MurError
from murmur.session.control import client, sockets
from tests.support.project import eventually


@pytest.fixture
def project(project):
    project.use_engine("bubblewrap")
    return project


def start(project, *arguments, **options):
    """Starts `mur exec -- cat`. Returns the process and its session's id."""
    before = len(project.sessions())
    process = project.start("exec", *arguments, "--", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE, **options)
    assert process.stdout.readline() == "up\n", process.stderr.read()
    return process, project.sessions()[before].id


def find(address):
    return asyncio.run(client.find_session(address))


def refusal(work):
    with pytest.raises(MurError) as raised:
        asyncio.run(work)
    return f"{raised.value.code} {raised.value.message} {raised.value.hint}"


def test_a_session_answers_while_it_runs_and_leaves_nothing(in_project):
    process, session = start(in_project)
    folder = in_project.home / ".murmur/control"
    assert (os.listdir(folder), stat.S_IMODE(folder.stat().st_mode)) == ([session], 0o700)
    assert asyncio.run(client.ask(find(None), "ready")) == {}
    assert "E-CTL-002 the session knows no request 'dance'" in refusal(client.ask(session, "dance"))
    assert (process.communicate("unharmed"), process.returncode) == (("unharmed", ""), 0)
    assert os.listdir(folder) == []
    assert "E-CTL-003" in refusal(client.ask(session, "ready"))
    assert "E-CTL-001 no session is running" in refusal(client.find_session(None))


def test_a_session_is_found_by_the_usual_addresses(in_project, monkeypatch):
    _, first = start(in_project)
    in_project.scripted(lifecycle={"task_acceptance": "queue", "after_task": "sleep"})
    second = in_project.start_session()[1]
    addresses = ("@1", second.id, second.id[-8:].upper(), "tester", str(second.folder), "@2", "exec")
    assert list(map(find, addresses)) == [*[second.id] * 5, first, first]
    several = refusal(client.find_session(None))
    assert f"2 sessions are running\n  {first}  exec  {in_project.folder}\n  {second.id}  tester" in several
    assert "no running session matches 'nope'" in refusal(client.find_session("nope"))
    assert "is empty" in refusal(client.find_session(""))
    in_project.mur("exec", "--", "true")
    assert f"@1 is {in_project.sessions()[-1].id}, which is not running" in refusal(client.find_session("@1"))
    monkeypatch.chdir(in_project.home)
    assert (find("@1"), find(first[-8:])) == (second.id, first)


def test_a_suspended_session_is_reported(in_project, monkeypatch):
    process, session = start(in_project)
    monkeypatch.setattr(client, "ANSWER_SECONDS", 0.2)
    process.send_signal(signal.SIGSTOP)
    assert "does not answer if it is suspended, continue it" in refusal(client.ask(find(None), "ready"))
    process.send_signal(signal.SIGCONT)
    monkeypatch.undo()
    assert asyncio.run(client.ask(session, "ready")) == {}


def test_a_long_home_works(in_project):
    in_project.env["HOME"] = os.environ["HOME"] = str(in_project.home / ("long" * 50))
    _, session = start(in_project)
    assert asyncio.run(client.ask(session, "ready")) == {}


def test_a_long_home_works_on_a_system_with_no_proc(in_project, monkeypatch):
    os.environ["HOME"] = str(in_project.home / ("long" * 50))
    monkeypatch.setattr(sockets, "OWN_DESCRIPTORS", str(in_project.home / "absent"))
    with sockets.listening("ses_1") as server, sockets.connect("ses_1") as connected, server.accept()[0] as accepted:
        connected.send(b"hello")
        assert accepted.recv(5) == b"hello"
    with pytest.raises(FileNotFoundError):
        sockets.connect("ses_1")


def test_prune_removes_the_socket_of_a_killed_session_and_no_other(in_project):
    (killed, dead), (_, alive) = start(in_project), start(in_project)
    killed.kill()
    killed.wait()
    eventually(lambda: sockets.listening_sessions() == [alive])
    done = in_project.mur("prune", env={"DOCKER_HOST": f"unix://{in_project.home}/none"})
    assert (dead in done.stdout, os.listdir(in_project.home / ".murmur/control")) == (True, [alive])


@pytest.mark.parametrize("path", ["", ".murmur", ".murmur/control", ".murmur/keys", ".murmur/keys/seal.key"])
def test_no_mount_or_workdir_gives_a_sandbox_the_sockets_or_the_key(project, path):
    (project.home / ".murmur/control").mkdir(parents=True)
    project.write(project.home / ".murmur/keys/seal.key", "")
    source = project.home / path
    if source.is_dir():
        assert "E-CAP-002" in project.mur("exec", "--workdir", source, "--", "true").stderr
    project.scripted(sandbox={"mounts": [{"source": str(source), "target": "/mnt"}]})
    assert "E-CAP-002" in project.mur("exec", "--", "true").stderr


def test_a_sandbox_that_has_a_path_to_a_socket_is_refused(in_project, tmp_path):
    """A session that has another home does not know this one's, and so can be given it."""
    _, session = start(in_project)
    in_project.scripted(sandbox={"mounts": [{"source": str(in_project.home / ".murmur/control"), "target": "/mnt"}]})
    greeting = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect('/mnt/{session}'); print(s.recv(999))"
    done = in_project.mur("exec", "--", "python3", "-c", greeting, env={"HOME": str(tmp_path / "other")})
    assert "the session takes no requests from this process" in done.stdout, done.stderr


def test_a_second_terminal_needs_a_running_session_and_takes_no_flag_of_a_sandbox(project):
    done = project.mur("shell", "--session", "@1")
    assert (done.returncode, done.stderr) == (1, "error[E-CTL-001]: no session is running\n")
    assert project.mur("shell", "--session", "@1", "--allow", "example.com").returncode == 2


def test_the_host_image_hides_a_new_home_that_is_under_usr(project):
    project.launcher = ["bwrap", "--dev-bind", "/", "/", "--bind", project.home, "/usr/local/src", *project.launcher]
    done = project.mur("exec", "--", "ls", "-A", "/usr/local/src/.murmur", env={"HOME": "/usr/local/src"})
    assert (done.returncode, done.stdout, (project.home / ".murmur/control").is_dir()) == (0, "", True), done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_user_is_refused_even_if_that_is_root(in_project):
    in_project.become(4321)
    _, session = start(in_project)
    assert "takes no requests from this process" in refusal(client.ask(session, "ready"))
    assert in_project.mur("shell", "--session", session, "--", "echo", "mine").stdout == "mine\n"
