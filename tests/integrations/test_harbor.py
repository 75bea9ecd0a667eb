"""`harbor run` as a user runs it. Harbor takes seconds to start, so a job holds several tasks."""

import json
import shutil
import signal
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.prepare import HARBOR_BIN, TEST_IMAGE
from tests.support.project import Recorded, eventually

pytestmark = [pytest.mark.integration, pytest.mark.parametrize("project", ["docker"], indirect=True)]

EXAMPLE = Path(__file__).parents[2] / "examples/harbor-task"
RUN = ("run", "--env", "murmur.integrations.harbor:MurEnvironment", "--path", "tasks", "--quiet")
PASS = "echo 1 >/logs/verifier/reward.txt"


@pytest.fixture(autouse=True)
def harbor(project, beyond):
    project.launcher = [str(HARBOR_BIN / "harbor")]


@cache
def base_image():
    """The smaller of the tests' images, if there is one: a new layer takes time by the size of those below it."""
    small = "murmur-test-base:bookworm"
    return (
        TEST_IMAGE if subprocess.run(["docker", "image", "inspect", small], capture_output=True).returncode else small
    )


def write_task(project, name, solution, config="", dockerfile="", test=""):
    project.write(f"tasks/{name}/instruction.md", "Go.")
    project.write(f"tasks/{name}/task.toml", config)
    project.write(f"tasks/{name}/solution/solve.sh", f"#!/bin/bash\n{solution}\n")
    project.write(f"tasks/{name}/tests/test.sh", f"#!/bin/bash\n{test}\n{PASS}\n")
    if dockerfile is not None:
        project.write(f"tasks/{name}/environment/Dockerfile", f"FROM {base_image()}\n{dockerfile}\n")


class Trial:
    def __init__(self, folder):
        self.folder = folder
        self.result = json.loads((folder / "result.json").read_text())

    @property
    def reward(self):
        assert not self.result["exception_info"], self.result["exception_info"]["exception_traceback"]
        return self.result["verifier_result"]["rewards"]["reward"]

    @property
    def error(self):
        return "{exception_type}: {exception_message}".format(**self.result["exception_info"])

    @property
    def said(self):
        """The words of the solution's output, and of the verifier's."""
        assert self.reward == 1
        return [(self.folder / name).read_text().split() for name in ("agent/oracle.txt", "verifier/test-stdout.txt")]

    @property
    def session(self):
        (folder,) = self.folder.glob("mur/ses_*")
        return Recorded(folder)


def run_job(project, *arguments, agent="oracle"):
    """Returns the trials by their tasks' names. None may leave a sandbox."""
    process = project.start(*RUN, "--agent", agent, "--job-name", agent, *arguments)
    output = process.communicate()
    assert process.returncode == 0, output
    assert not any(map(project.sandboxes_of, project.sessions()))
    results = project.folder.glob(f"jobs/{agent}/*/result.json")
    return {path.parent.name.partition("__")[0]: Trial(path.parent) for path in results}


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
def test_the_example_is_passed_by_its_solution_and_failed_by_doing_nothing(project, beyond, agent, reward):
    dockerfile = shutil.copytree(EXAMPLE, project.folder / "tasks/example") / "environment/Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("debian:stable-slim", base_image()))
    trial = run_job(project, agent=agent)["example"]
    assert (trial.reward, beyond.connections) == (reward, 0)
    commands = " ".join(event["command"] for event in trial.session.events("shell"))
    assert ("/solution/solve.sh" in commands, "/tests/test.sh" in commands) == (bool(reward), True)
    assert trial.session.event("session_end")["exit_status"] == "ok"


def test_a_task_has_its_images_files_user_and_entry_point_and_its_own_limits(project):
    image = "RUN useradd -m dev && mkdir /workspace && echo kept | tee /workspace/a /tmp/b /var/tmp/c\n"
    image += "ENV BUILT=here\nUSER dev"
    look = "echo $(whoami) $HOME $BUILT $ASKED; cat /workspace/a /tmp/b /var/tmp/c"
    write_task(project, "image", look, '[verifier]\nuser = "root"\n[environment.env]\nASKED = "too"', image, "whoami")
    serving = """ENTRYPOINT ["sh", "-c", "python3 -m http.server -d /etc 8000 & exec \\"$@\\"", "sh"]"""
    healthy = '[environment.healthcheck]\ncommand = "curl -sf localhost:8000"\ninterval_sec = 0.5\nretries = 60'
    write_task(project, "served", "curl -s localhost:8000/passwd | head -c 4", healthy, serving)
    prebuilt = f'[environment]\ndocker_image = "{TEST_IMAGE}"\nworkdir = "/new/folder"\nmemory_mb = 200'
    write_task(project, "prebuilt", "pwd; cat given; python3 -c 'b\"x\" * 400_000_000' 2>&-; echo $?", prebuilt, None)
    project.write("tasks/prebuilt/environment/given", "uploaded\n")

    trials = run_job(project)
    assert trials["image"].said == [["dev", "/home/dev", "here", "too", *["kept"] * 3], ["root"]]
    assert trials["served"].said[0] == ["root"]
    said = trials["prebuilt"].said[0]
    assert (said[:2], said[-1]) == (["/new/folder", "uploaded"], "137")


def test_a_separate_verifier_has_a_sandbox_of_its_own_and_only_the_artifacts(project):
    config = 'artifacts = ["/srv/answer"]\n[verifier]\nenvironment_mode = "separate"'
    write_task(project, "apart", "echo 42 >/srv/answer; touch /srv/other", config, test="cat /srv/answer; ls /srv")
    trial = run_job(project)["apart"]
    assert (trial.said[1], len(project.sessions())) == (["42", "answer"], 2)


def probe(*places):
    """A script that prints each of these that answers."""
    return "\n".join(f"curl -sf -o /dev/null http://{place} && echo {place}" for place in places) + "\ntrue"


def test_each_network_mode_is_enforced_in_each_phase(project, beyond, serve):
    own = serve()
    script = probe("a.test", "b.wild.test", "c.test", f"127.0.0.1:{own.port}")
    hosts = ["a.test", "*.wild.test", "127.0.0.1", "localhost", "192.0.2.0/24", "2001:db8::1"]
    listed = f'network_mode = "allowlist"\nallowed_hosts = {json.dumps(hosts)}'
    closed = 'network_mode = "no-network"'
    configs = {
        "public": "",
        "closed": f"[environment]\n{closed}",
        "listed": f"[environment]\n{listed}",
        "narrowed": f"[agent]\n{closed}",
        "widened": f"[environment]\n{closed}\n[verifier]\n{listed}",
    }
    for name, config in configs.items():
        write_task(project, name, script, config, test=script)

    trials, allowed = run_job(project), ["a.test", "b.wild.test"]
    assert {name: trial.said for name, trial in trials.items()} == {
        "public": [[*allowed, "c.test"]] * 2,
        "closed": [[], []],
        "listed": [allowed] * 2,
        "narrowed": [[], [*allowed, "c.test"]],
        "widened": [[], allowed],
    }
    assert (len(beyond.requests), own.connections) == (15, 0)
    changes = [(event["decision"], event["entry"]) for event in trials["narrowed"].session.events("approval")]
    assert changes == [("revoked", "*.*"), ("session", "*.*")]


def test_a_manifests_hosts_stand_for_the_public_network_and_open_no_closed_task(project):
    project.write("murmur.yaml", {"name": "eval", "version": "1", "capabilities": {"network": {"allow": ["a.test"]}}})
    write_task(project, "public", probe("a.test", "c.test"))
    write_task(project, "closed", probe("a.test", "c.test"), '[environment]\nnetwork_mode = "no-network"')
    trials = run_job(project, "--ek", "manifest=murmur.yaml")
    assert (trials["public"].said[0], trials["closed"].said[0]) == (["a.test"], [])


def test_a_task_that_cannot_run_is_an_error_that_says_why(project):
    write_task(project, "unbuilt", "true", dockerfile="RUN echo no luck && false")
    write_task(project, "slow", "sleep 100", "[agent]\ntimeout_sec = 1")
    write_task(project, "composed", "true")
    project.write("tasks/composed/environment/docker-compose.yaml", {"services": {}})
    trials = run_job(project)
    assert "cannot run" in trials["composed"].error
    assert "no luck" in trials["unbuilt"].error
    assert trials["slow"].error.startswith("AgentTimeoutError")


def test_a_bad_manifest_is_named_before_any_trial(project):
    write_task(project, "task", "true")
    done = project.mur(*RUN, "--ek", "manifest=missing.yaml")
    assert (done.returncode, "missing.yaml" in done.stderr, project.sessions()) == (1, True, [])


def test_an_interrupted_job_leaves_a_closed_trace_and_no_sandbox(project, beyond):
    write_task(project, "task", f"{probe('busy.test')}; sleep 100")
    process = project.start(*RUN)
    eventually(lambda: beyond.requests, 120)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    (session,) = project.sessions()
    assert (session.events()[-1]["event_type"], project.sandboxes_of(session)) == ("session_end", [])


def test_a_task_with_a_listed_image_runs_on_a_server_and_one_that_needs_a_build_says_so(project, sandbox_server):
    arguments = sandbox_server.arguments("root")
    project.env["MURMUR_A2A_TOKEN"] = arguments["token"]
    write_task(
        project, "listed", "pwd; cat given", f'[environment]\ndocker_image = "{TEST_IMAGE}"\nworkdir = "/a"', None
    )
    project.write("tasks/listed/environment/given", "uploaded\n")
    write_task(project, "built", "true")
    trials = run_job(project, "--ek", f"url={arguments['url']}", "--ek", "template=root")
    assert trials["listed"].said[0] == ["/a", "uploaded"]
    assert (sandbox_server.sessions / trials["listed"].session.id).exists()
    assert "a mur server builds no image" in trials["built"].error
