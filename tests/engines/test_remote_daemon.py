"""A daemon that is reached over ssh, and one that does not see our disk."""

import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from murmur.engines.docker.daemon import Daemon
from tests.faults.forwarder import Forwarder, daemon_socket
from tests.prepare import TEST_IMAGE
from tests.support.engines import containers_of, default_runtime
from tests.support.project import bash, eventually
from tests.support.remote import hidden_from_daemon, ssh_server
from tests.support.service_images import CLIENTS, REDIS, require_service_images
from tests.tools.kits import hook, log_of, scripted

pytestmark = pytest.mark.daemon


@pytest.fixture
def over_ssh(project, tmp_path):
    project.use_engine("docker")
    with ssh_server(tmp_path / "ssh") as variables:
        yield variables


def ssh_clients(tmp_path):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [file] if bytes(tmp_path / "ssh/config") in file.read_bytes() else []
    return found


def test_a_sandbox_runs_over_ssh_and_neither_an_exit_nor_a_kill_leaves_a_process(project, over_ssh, tmp_path):
    project.scripted([bash("touch started; sleep 100")])
    config = {"DOCKER_CONFIG": str(tmp_path / "docker")}
    create = ["docker", "context", "create", "far", "--docker", f"host={over_ssh['DOCKER_HOST']}{daemon_socket()}"]
    for command in (create, ["docker", "context", "use", "far"]):
        subprocess.run(command, env=project.env | config, check=True, capture_output=True)
    by_context = over_ssh | config | {"DOCKER_HOST": None}
    text = "0123456789\n" * 100_000
    done = project.mur("exec", "--", "sh", "-c", "cat; exit 3", input=text, env=by_context)
    assert (done.returncode, done.stdout == text, ssh_clients(tmp_path)) == (3, True, []), done.stderr

    process, session, _ = project.start_session("--task", "Go.", env=over_ssh)
    eventually((session.folder / "started").exists)
    assert ssh_clients(tmp_path)
    process.kill()
    eventually(lambda: not ssh_clients(tmp_path) and not containers_of(session.id))


def test_a_failure_of_ssh_is_told_in_its_own_words(project, over_ssh, tmp_path):
    def error(**changes):
        done = project.mur("exec", "true", env=over_ssh | changes)
        assert (done.returncode, done.stderr.count("error[E-ENG-001]"), ssh_clients(tmp_path)) == (1, 1, [])
        return done.stderr

    project.scripted()
    address = over_ssh["DOCKER_HOST"]
    assert "absent.sock" in error(DOCKER_HOST=f"{address}{tmp_path}/absent.sock")
    assert "cannot run ssh" in error(PATH=str(tmp_path))
    with_password = error(DOCKER_HOST=address.replace("@", ":s3cret@"))
    assert ("the form is ssh://" in with_password, "s3cret" in with_password) == (True, False)
    (tmp_path / "ssh/user.pub").write_text("")
    assert "permission denied (publickey)" in error()
    (tmp_path / "ssh/known_hosts").write_text("")
    assert "host key verification failed" in error()


def test_a_daemon_sees_our_disk_only_if_a_bind_would_show_it_and_a_local_one_is_not_asked(in_project, monkeypatch):
    def sees():
        with closing(Daemon.connect()) as daemon:
            calls = []
            daemon.api.hooks["response"].append(lambda response, **_: calls.append(response.request))
            answer = daemon.sees_host_disk(TEST_IMAGE, workdir)
            probes = daemon.api.containers(all=True, filters={"label": "murmur.session=probe"}, quiet=True)
            assert not any(probe["Id"] in call.url for probe in probes for call in calls)
            return answer, len(calls) > 1

    in_project.use_engine("docker")
    workdir = in_project.write("a b/file", "").parent
    assert sees() == (True, False)
    for folder in (workdir, in_project.folder, in_project.home):
        with hidden_from_daemon(folder):
            assert sees() == (False, True)
    with closing(Forwarder()) as forwarder:
        monkeypatch.setenv("DOCKER_HOST", forwarder.address)
        assert sees() == (True, True)
        with hidden_from_daemon(workdir):
            assert sees() == (False, True)
    assert [path.name for path in workdir.iterdir()] == ["file"]


def test_hooks_services_and_doctor_work_on_a_daemon_that_cannot_see_our_disk(project, over_ssh, tmp_path):
    require_service_images()
    judging = hook(project, "judge", "#!/bin/sh\ngrep -c localhost /etc/hosts >&2", "on-task-end")
    sandbox = {"services": {"cache": {"image": REDIS, "port": 6379}}, "volumes": ["built"]}
    ask = "redis-cli -h cache ping > answer"
    if default_runtime() == "runsc":
        project.scripted(sandbox=sandbox)
        assert "Docker with gVisor refuses sandbox.services" in project.mur("exec", "true", env=over_ssh).stderr
        sandbox["services"], ask = None, "echo PONG > answer"
    scripted(project, [bash(ask), "done"], judging, sandbox=sandbox)
    with hidden_from_daemon(project.folder), hidden_from_daemon(project.home):
        done = project.mur("run", "--task", "Go.", env=over_ssh | {"MURMUR_IMAGE": CLIENTS})
        doctor = project.mur("doctor", env=over_ssh)
        refusal = project.mur("exec", "true", env=over_ssh | {"MURMUR_IMAGE": "host"})
    (session,) = project.sessions()
    assert (done.returncode, (session.folder / "answer").read_text()) == (0, "PONG\n"), done.stderr
    assert int(log_of(session, "hook-judge"))
    assert "sandbox.volumes: are not kept, since the Docker daemon cannot see" in done.stderr
    assert "one started, and its runtime answered" in doctor.stdout
    assert "the image `host` is this machine's own files" in refusal.stderr
