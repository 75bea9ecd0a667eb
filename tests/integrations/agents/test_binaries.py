"""Where a preset's program comes from. The other tests here take it from the user's PATH."""

import subprocess
import uuid

import pytest

from tests.integrations.agents.real import CLAUDE, CODEX, manifest
from tests.prepare import TEST_IMAGE, wheel_folder
from tests.support.packages import add_wheels, serving

pytestmark = pytest.mark.integration


@pytest.fixture
def image_with_claude(project):
    def docker(*arguments):
        subprocess.run(["docker", *arguments], check=True, stdout=subprocess.DEVNULL)

    name = f"murmur-test-claude-{uuid.uuid4().hex}"
    docker("create", "--name", name, TEST_IMAGE, "true")
    try:
        docker("cp", CLAUDE.program, f"{name}:/usr/local/bin/claude")
        docker("commit", name, name)
    finally:
        docker("rm", name)
    yield name
    docker("rmi", name)


def work(project, agent, *parts):
    """Has the agent run a command, which for Codex takes more of its files than the program. Returns the stderr."""
    with agent.api([agent.run("echo $((6 * 7)) apples"), agent.answer("Done.")]) as provider:
        project.write("murmur.yaml", manifest(provider, {"agent": agent.name}, *parts))
        done = project.mur("run", "--task", "Go.")
    assert done.returncode == 0, done.stderr
    assert "42 apples" in project.sessions()[-1].outputs[0]
    return done.stderr


@pytest.mark.parametrize(("agent", "engine"), [(CLAUDE, "docker"), (CODEX, "bubblewrap")], ids=str)
def test_the_wheel_is_fetched_once_by_the_users_pip_settings(project, serve, agent):
    add_wheels(project.home / "index", wheel_folder(agent.name).glob("*.whl"))
    index = serve(serving(project.home / "index"))
    settings = project.home / ".config" / "pip" / "pip.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"[global]\nindex-url = http://127.0.0.1:{index.port}/simple\nno-cache-dir = true\n")
    del project.env["PIP_NO_INDEX"], project.env["PIP_CONFIG_FILE"]

    assert "note: fetching" in work(project, agent)
    asked = list(index.requests)
    assert [path for _, path in asked if path.endswith(".whl")]
    assert "fetching" not in work(project, agent)
    assert index.requests == asked


@pytest.mark.parametrize("engine", ["docker"])
def test_the_images_own_program_is_used_if_the_users_is_a_script(project, image_with_claude):
    script = project.home / "bin" / "claude"  # as npm installs it
    script.parent.mkdir()
    script.write_text(f"#!/bin/sh\ntouch {project.home}/ran\n")
    script.chmod(0o755)
    project.env["PATH"] = f"{script.parent}:{project.env['PATH']}"

    assert "fetching" not in work(project, CLAUDE, {"sandbox": {"image": image_with_claude}})
    assert project.sessions()[-1].event("shell")["binary"] == "/usr/local/bin/claude"
    assert not (project.home / "ran").exists()


def test_with_no_program_anywhere_the_error_says_how_to_get_one(project):
    with CODEX.api() as provider:
        project.write("murmur.yaml", manifest(provider, {"agent": "codex"}))
        done = project.mur("run", "--task", "Go.")

    assert (done.returncode, provider.requests) == (1, [])
    assert "error[E-RUN-016]: cannot fetch Codex" in done.stderr
    assert "on your PATH or in the image" in done.stderr
