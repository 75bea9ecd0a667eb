"""Reading a `.env` that is long, or is a pipe."""

import os
import subprocess

import pytest

from tests.support.project import bash

GREETING = {"env": {"GREETING": "${GREETING:-unset}"}}


@pytest.mark.parametrize(
    ("start", "piece", "end", "status"),
    [
        ('"', "x\n", '"', 0),
        ("'", "\\'", "'", 0),
        ("x", "  ", "x", 0),
        ('"', "x\n", "", 1),
    ],
)
def test_a_long_value_is_read_in_little_memory(project, start, piece, end, status):
    project.scripted()
    project.write(".env", f"LONG={start}{piece * 1_000_000}{end}\n")
    project.launcher = ["prlimit", f"--data={200 << 20}", *project.launcher]
    done = project.mur("validate")
    assert (done.returncode, ".env:1: not a NAME=value line" in done.stderr) == (status, bool(status))


def test_a_value_that_no_command_could_be_given_is_refused_by_its_key(project):
    project.scripted(sandbox=GREETING)
    project.write(".env", f"GREETING={'x' * 200_000}")
    done = project.mur("run", "--task", "Go.")
    assert (done.returncode, "sandbox.env.GREETING: is over 127 KiB" in done.stderr) == (1, True)


def test_a_pipe_is_read_only_for_a_variable_that_the_environment_lacks(project):
    project.scripted([bash("echo $GREETING; cat .env"), "done"], sandbox=GREETING)
    os.mkfifo(project.folder / ".env")
    with subprocess.Popen(["sh", "-c", "echo GREETING=piped > .env"], cwd=project.folder) as writer:
        try:
            assert project.run("--workdir", ".", env={"GREETING": "exported"}).stdouts == ["exported"]
            assert writer.poll() is None
            assert project.run("--workdir", ".").stdouts == ["piped"]
        finally:
            writer.kill()
    done = project.mur("run", "--task", "Go.")
    assert (done.returncode, ".env: it is a pipe that nothing writes to" in done.stderr) == (0, True)
