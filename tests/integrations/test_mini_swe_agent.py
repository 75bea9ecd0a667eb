"""mini-swe-agent on the host, with its commands in our sandbox, against a stand-in for OpenAI's API."""

import json
import sys

import pytest

from tests.integrations.agents.real import MINI
from tests.support.project import eventually
from tests.support.providers import KEY, OpenAi

pytestmark = pytest.mark.integration

CLASS = "murmur.integrations.mini_swe_agent.MurEnvironment"


@pytest.fixture(autouse=True)
def mini(project, beyond):
    project.env |= {"MSWEA_CONFIGURED": "true", "MSWEA_SILENT_STARTUP": "1", "MSWEA_COST_TRACKING": "ignore_errors"}


def test_the_mini_command_edits_a_folder_under_the_policy_and_submits(project, beyond, serve):
    allowed = serve()
    project.write("repo/add.py", "print(3 - 2)\n")
    commands = (
        "sed -i s/-/+/ add.py; echo one; echo two >&2; python3 add.py; echo $PAGER$OPENAI_API_KEY; exit 3",
        f"curl -s localhost:{allowed.port}; curl -sf http://unlisted.test",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; false",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat add.py",
    )
    project.launcher = [sys.executable, "-m", "minisweagent", "--yolo", "--exit-immediately", "--output=run.json"]
    settings = ("mini.yaml", "environment.workdir=repo", f"environment.allow=localhost:{allowed.port}")
    with OpenAi(list(map(MINI.run, commands))) as provider:
        env = {"OPENAI_API_KEY": KEY, "OPENAI_API_BASE": f"{provider.url}/v1"}
        options = ("--task=Go.", "--model=openai/gpt-4.1", *(f"--config={each}" for each in settings))
        done = project.mur("--environment-class", CLASS, *options, env=env)
    assert (done.returncode, provider.refusals, beyond.connections) == (0, [], 0), done.stdout + done.stderr

    told = [json.loads(each["content"]) for each in provider.requests[-1].body["messages"] if each["role"] == "tool"]
    assert told[0] == {"returncode": 3, "output": "one\ntwo\n5\ncat\n"}
    assert (told[1]["output"], told[1]["exception_info"]) == ("hello\n", "The network policy refused unlisted.test:80.")
    info, (session,) = json.loads((project.folder / "run.json").read_text())["info"], project.sessions()
    assert (info["exit_status"], info["submission"]) == ("Submitted", "print(3 + 2)\n")
    assert (project.folder / "repo/add.py").read_text() == "print(3 + 2)\n"
    assert info["mur"] == {"session_id": session.id, "trace": str(session.folder / "trace.jsonl")}
    assert (session.exit_codes[1:], session.event("session_end")["exit_status"]) == ([3, 22, 1, 0], "ok")
    assert not project.sandboxes_of(session)


@pytest.fixture
def make(in_project, mini):
    from minisweagent.environments import get_environment

    return lambda **settings: get_environment({"environment_class": CLASS, **settings})


def test_the_model_hears_of_a_timeout_and_of_a_command_that_cannot_run(make):
    environment = make(cwd="/tmp")
    late = environment.execute({"command": "pwd; sleep 100"}, timeout=3)
    assert late == {"output": "/tmp\n", "returncode": -1, "exception_info": "The command timed out after 3 seconds."}
    assert "NUL" in environment.execute({"command": "echo \0"})["exception_info"]
    environment.cleanup()


def test_an_environment_that_is_dropped_ends_its_sandbox(project, make):
    assert make().get_template_vars()["system"] == "Linux"
    (session,) = project.sessions()
    eventually(lambda: session.events("session_end") and not project.sandboxes_of(session))


def test_a_misspelt_key_is_refused_before_anything_starts(project, make):
    with pytest.raises(ValueError, match="alow"):
        make(alow=["a.test"])
    assert project.sessions() == []


@pytest.mark.parametrize("project", ["bubblewrap"], indirect=True)
def test_with_a_url_commands_run_on_that_server_and_the_token_is_not_saved(project, sandbox_server):
    arguments = sandbox_server.arguments()
    project.env["MURMUR_A2A_TOKEN"] = token = arguments.pop("token")
    project.launcher = [sys.executable, "-c"]
    program = f"""
from murmur.integrations.mini_swe_agent import MurEnvironment
environment = MurEnvironment(**{arguments!r})
print(environment.execute({{"command": "echo ran"}})["output"], environment.serialize())
"""
    printed = project.mur(program).stdout
    assert (printed.startswith("ran"), token in printed) == (True, False)
    assert (sandbox_server.sessions / project.sessions()[0].id).exists()
