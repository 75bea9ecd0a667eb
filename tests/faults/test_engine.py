"""A sandbox that is killed, and a Docker daemon that goes out of reach."""

import contextlib
import os
import re
import signal
from pathlib import Path

import docker
import pytest

from tests.faults.forwarder import Forwarder
from tests.faults.lockstep import Moment
from tests.support.engines import containers_of, processes_of
from tests.support.project import eventually

MID_COMMAND = Moment("connection")


@pytest.fixture
def forwarder(project):
    project.use_engine("docker")
    with contextlib.closing(Forwarder()) as forwarder:
        project.env["DOCKER_HOST"] = forwarder.address
        yield forwarder


def kill_container(run):
    with contextlib.closing(docker.from_env()) as client:
        (container,) = containers_of(run.written[0].session_id)
        client.api.kill(container["Id"])


def kill_runtime(run):
    """It is PID 1 in its own namespace."""
    for pid in processes_of(run.written[0].session_id):
        with contextlib.suppress(OSError):
            if re.search(r"^NSpid:.*\t1$", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
                os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(("engine", "kill"), [("docker", kill_container), ("bubblewrap", kill_runtime)])
def test_a_sandbox_that_is_killed_fails_the_session_and_keeps_the_output(project, make_scenario, engine, kill):
    scenario = make_scenario(engine, in_place=True)
    for moment in (Moment("set-up"), MID_COMMAND):
        run = scenario.run(moment=moment, fault=kill)
        assert (run.status, "error[E-RUN-001]: the sandbox ended with status 137" in run.stderr) == (1, True), run
        assert project.sessions()[-1].events()[-1]["exit_status"] == "failed"
    assert project.sessions()[-1].stdouts[-1].startswith("built")
    scenario.check_undo(run)
    scenario.run_healthy()


def assert_reports_lost_connection(project, run):
    assert (run.status, run.stderr.count("error["), "error[E-ENG-001]" in run.stderr) == (1, 1, True), run
    if run.written:
        assert project.sessions()[-1].events()[-1]["exit_status"] == "failed"


@pytest.mark.parametrize("permanent", [True, False], ids=["permanent", "brief"])
def test_a_connection_that_is_lost_at_the_start_is_named_as_the_cause(project, make_scenario, forwarder, permanent):
    scenario = make_scenario("docker")
    for request in (b"/info ", b"/images/", b'"Entrypoint"', b"/attach?", b"/start "):
        forwarder.cut_after(request, permanent=permanent)
        run = scenario.run()
        eventually(lambda: not forwarder.clients)
        assert_reports_lost_connection(project, run)
        assert ("docker rm -f" in run.stderr) == (permanent and bool(run.written)), run
        forwarder.restore()
    scenario.run_healthy()


def test_a_container_whose_channel_closes_before_it_starts_still_ends_by_itself(project, lockstep, forwarder):
    project.scripted()
    forwarder.cut_after(b"/start ")
    run = lockstep.mur("run", "--task", "Go.")
    eventually(lambda: not containers_of(run.written[0].session_id), 60)


def test_a_connection_that_is_lost_during_a_build_does_not_blame_the_dockerfile(project, lockstep, forwarder):
    project.write("Dockerfile", "FROM scratch\n")
    project.scripted(sandbox={"dockerfile": "Dockerfile"})
    forwarder.cut_after(b"/build?", in_reply=True)
    assert_reports_lost_connection(project, lockstep.mur("run", "--task", "Go."))
    assert project.sessions() == []


def test_a_connection_that_is_lost_later_takes_the_sandbox_with_it(project, make_scenario, forwarder):
    scenario = make_scenario("docker", in_place=True)
    for permanent in (True, False):
        run = scenario.run(moment=MID_COMMAND, fault=lambda _, permanent=permanent: forwarder.cut(permanent=permanent))
        assert_reports_lost_connection(project, run)
        assert project.sessions()[-1].stdouts[-1].startswith("built")
        scenario.check_undo(run)
        forwarder.restore()
    run = scenario.run(moment=Moment("shutdown"), fault=lambda _: forwarder.cut())
    assert (run.status, project.sessions()[-1].result, "docker rm -f" in run.stderr) == (0, "done", True), run
    forwarder.restore()
    scenario.run_healthy()
