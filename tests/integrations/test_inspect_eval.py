"""`inspect eval` as a user runs it, with Inspect's mock model."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.manual.pages import PAGES
from tests.prepare import TEST_IMAGE
from tests.support.project import eventually

pytestmark = pytest.mark.integration

TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, python, text_editor

CALLS = {calls!r}

def reply(messages, *_):
    made = sum(message.role == "tool" for message in messages)
    output = ModelOutput.for_tool_call("m", *CALLS[made]) if CALLS[made:] else ModelOutput.from_content("m", "done")
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output

@task
def tools():
    return Task(
        dataset=[Sample(input="Go.", files={{"notes/own.txt": f"sample {{n}}"}}) for n in range({samples})],
        solver=[use_tools(bash(timeout={timeout}), python(), text_editor(), bash_session()), generate()],
        model=get_model("mockllm/model", custom_outputs=reply),
        sandbox="mur",
    )
"""
ARGUMENTS = ("eval", "task.py", "--display", "plain", "--log-format", "json")


@pytest.fixture
def write_task(project):
    project.launcher = [str(Path(sys.executable).with_name("inspect"))]
    return lambda *calls, samples=1, timeout=60: project.write(
        "task.py", TASK.format(calls=calls, samples=samples, timeout=timeout)
    )


def evaluate(project):
    done = project.mur(*ARGUMENTS)
    (log,) = [json.loads(path.read_text()) for path in project.folder.glob("logs/*_*.json")]
    assert (done.returncode, log["status"]) == (0, "success"), done.stdout + done.stderr
    return log["samples"]


def results(sample):
    return [each.get("error") or each["content"] for each in sample["messages"] if each["role"] == "tool"]


def test_tool_calls_run_in_a_sandbox_for_each_sample_under_the_manifests_policy(project, write_task, serve):
    allowed, denied = serve(), serve()
    network = {"allow": [f"localhost:{allowed.port}"]}
    project.write("murmur.yaml", {"name": "eval", "version": "1", "capabilities": {"network": network}})
    fetch = f"curl -s localhost:{allowed.port}; curl -sf localhost:{denied.port} || echo refused"
    write_task(("bash", {"command": fetch}), ("python", {"code": "print(open('notes/own.txt').read())"}), samples=2)

    samples, sessions = evaluate(project), {session.id: session for session in project.sessions()}
    assert [results(sample) for sample in samples] == [["hello\nrefused\n", f"sample {n}\n"] for n in range(2)]
    assert (len(sessions), denied.connections) == (2, 0)
    for sample in samples:
        (told,) = [event["data"] for event in sample["events"] if event.get("source") == "mur"]
        session = sessions.pop(told["session_id"])
        trace = sample["attachments"].get(told["trace"].removeprefix("attachment://"), told["trace"])  # if it is long
        assert trace == str(session.folder / "trace.jsonl")
        assert sum(fetch in event["command"] for event in session.events("shell")) == 1
        assert session.event("file_transfer")["path"] == "/workspace/notes/own.txt"
        assert {event["port"]: event["decision"] for event in session.events("network")} == {
            allowed.port: "allowed",
            denied.port: "denied",
        }
        assert session.event("session_end")["exit_status"] == "ok"
        assert not project.sandboxes_of(session)


def test_the_tools_that_need_inspects_own_helper_work(project, write_task):
    write_task(
        ("text_editor", {"command": "create", "path": "/workspace/made.txt", "file_text": "by the editor"}),
        ("bash_session", {"action": "type_submit", "input": "cat /workspace/made.txt"}),
    )
    (sample,) = evaluate(project)
    assert "by the editor" in str(results(sample)[1])


def test_the_model_hears_of_a_timeout_and_of_a_command_that_cannot_run(project, write_task):
    write_task(("bash", {"command": "sleep 100"}), ("bash", {"command": "echo \0"}), timeout=1)
    (sample,) = evaluate(project)
    late, malformed = results(sample)
    assert (late["type"], "NUL" in malformed) == ("timeout", True)


@pytest.mark.parametrize("project", ["docker"], indirect=True)
def test_a_dockerfile_beside_the_task_is_the_image(project, write_task):
    project.write("Dockerfile", f"FROM {TEST_IMAGE}\nENV BUILT=here\n")
    write_task(("bash", {"command": "echo $BUILT"}))
    assert [results(sample) for sample in evaluate(project)] == [["here\n"]]


def test_the_manuals_task_runs(project, write_task):
    blocks = PAGES["guides/frameworks.md"].blocks
    project.write("count.py", next(block.text for block in blocks if block.file == "count.py"))
    write_task()
    program = "import count, inspect_ai, task; inspect_ai.eval(count.count(), task.tools().model, display='none')"
    project.launcher = [sys.executable, "-c"]
    assert project.mur(program).stderr == ""
    (session,) = project.sessions()
    assert (session.folder / "workspace/notes.txt").read_text() == "one\ntwo\n"


def test_an_interrupted_eval_leaves_a_closed_trace_and_no_sandbox(project, write_task):
    write_task(("bash", {"command": "touch busy; sleep 100"}))
    process = project.start(*ARGUMENTS)
    eventually(lambda: list(project.folder.glob("workdir/*/workspace/busy")), 120)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    (session,) = project.sessions()
    assert (session.events()[-1]["event_type"], session.exit_codes[-1]) == ("session_end", 137)
    assert not project.sandboxes_of(session)


@pytest.mark.parametrize("project", ["bubblewrap"], indirect=True)
def test_samples_go_to_the_server_that_the_environment_names_and_wait_for_room(project, write_task, sandbox_server):
    arguments = sandbox_server.arguments(caller="cy")  # who may have one at a time
    project.env |= {"MURMUR_SERVER": arguments["url"], "MURMUR_TEMPLATE": "plain"}
    project.env["MURMUR_A2A_TOKEN"] = arguments["token"]
    write_task(("bash", {"command": "cat notes/own.txt"}), samples=2)
    assert [results(sample) for sample in evaluate(project)] == [["sample 0"], ["sample 1"]]
    assert [(sandbox_server.sessions / each.id).exists() for each in project.sessions()] == [True] * 2
