"""`mur run --result-json`."""

import json
import signal

import pytest

from tests.support.project import bash, eventually
from tests.support.providers import KEY, Anthropic
from tests.support.small_agent import write_agent_capsule

RUN = ("run", "--task", "Go.", "--result-json")


def test_stdout_is_one_line_with_the_answer_and_the_traces_totals(project):
    answer = "Done.\n\x1b[2J\x9b é"
    project.scripted([bash("true"), answer], inference={"pricing": {"input": 1, "output": 2}})
    done = project.mur(*RUN, "-v")
    (session,) = project.sessions()
    end = session.event("session_end")
    assert (done.returncode, done.stdout.removesuffix("\n").isprintable()) == (0, True)
    assert json.loads(done.stdout) == {
        "session_id": session.id,
        "workdir": str(session.folder),
        "status": "ok",
        "answer": answer,
        "error": None,
        "turns": 2,
        "input_tokens": end["total_input_tokens"],
        "output_tokens": end["total_output_tokens"],
        "tool_calls": 1,
        "cost_usd": pytest.approx(sum(turn["cost_usd"] for turn in session.events("inference"))),
    }


def test_a_failure_has_its_error_and_follows_the_line_of_json(project):
    project.scripted([bash("true"), "done"], inference={"max_turns": 1})
    done = project.mur(*RUN, "--json")
    launched, result = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, result["status"], result["cost_usd"]) == (1, "max_turns_reached", None)
    assert (launched["session_id"], "url" in launched) == (result["session_id"], True)
    assert f"error[{result['error']['code']}]: {result['error']['message']}" in done.stderr


def test_an_external_agents_answer_is_given_too(project):
    write_agent_capsule(project)
    result = json.loads(project.mur(*RUN, "--workdir", ".").stdout)
    assert (result["status"], result["answer"], result["turns"]) == ("ok", "Fixed.", 3)


def test_the_key_is_masked_in_the_answer(project):
    with Anthropic([f"It is {KEY}."]) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"api_key": "${MODEL_KEY}"}))
        assert json.loads(project.mur(*RUN, env={"MODEL_KEY": KEY}).stdout)["answer"] == "It is [redacted]."


def test_a_run_that_is_stopped_says_so(project):
    project.scripted([bash("sleep 100"), "done"])
    process = project.start(*RUN)
    eventually(lambda: any(session.events("inference") for session in project.sessions()))
    process.send_signal(signal.SIGTERM)
    assert (json.loads(process.stdout.read())["status"], process.wait()) == ("canceled", 128 + signal.SIGTERM)


@pytest.mark.parametrize("flag", ["--detach", "--explain-scope"])
def test_it_is_refused_where_no_result_would_come(project, flag):
    done = project.mur(*RUN, flag)
    assert (done.returncode, done.stdout, flag in done.stderr) == (2, "", True)
