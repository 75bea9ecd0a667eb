"""`murmur-driver-script`, through `mur`."""

import asyncio

import pytest

from murmur.drivers.messages import PromptPrefix
from murmur.drivers.script import ScriptDriver, read_script
from tests.support.project import bash


def test_a_script_plays_its_replies_through_the_real_loop(project):
    project.scripted()
    project.write("script.yaml", {"replies": [{"text": "Looking."} | bash("echo one", "echo two"), 42]})
    session = project.run()
    assert (session.stdouts, session.result.strip()) == (["one", "two"], "42")
    assert [call["tool_call_id"] for call in session.events("tool_call")] == ["call_1_0", "call_1_1"]
    assert session.event("session_start")["model"] == "scripted"


def test_a_script_that_ends_with_a_call_fails_the_task(project):
    project.scripted([bash("true")])
    done = project.mur("run", "--task", "Go.")
    assert done.returncode == 1
    assert "error[E-RUN-007]: the script has no more replies" in done.stderr


def test_a_script_starts_again_after_its_last_answer(project):
    driver = ScriptDriver(read_script(project.write("script.yaml", ["one", "two"]), pytest.fail), "scripted")
    assert [asyncio.run(driver.reply(PromptPrefix(""), [])).message.text for _ in range(3)] == ["one", "two", "one"]


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        (None, "E-IO-001", "script.yaml: not found"),
        ("[]", "E-MAN-003", "is empty"),
        ("- [unclosed", "E-MAN-002", "script.yaml:"),
        ("- Hi.\n- tool_calls:\n    - input: {}\n", "E-MAN-001", "script.yaml:3"),
        ("- tool_calls:\n    - name: bash\n      input: ls\n", "E-MAN-003", "script.yaml:3"),
    ],
)
def test_a_broken_script_is_refused_before_a_session_starts(project, script, code, words):
    project.scripted()
    (project.folder / "script.yaml").unlink()
    if script:
        project.write("script.yaml", script)
    done = project.mur("run", "--task", "Go.")
    assert (done.returncode, project.sessions()) == (1, [])
    assert f"error[{code}]" in done.stderr
    assert words in done.stderr


def test_a_misspelt_key_in_a_script_warns_with_the_right_one(project):
    project.scripted([{"tool_call": []}])
    assert "tool_calls" in project.mur("validate").stderr


def test_the_script_driver_without_a_script_says_what_to_add(project):
    project.scripted(inference={"driver": {"config": None}})
    done = project.mur("run", "--task", "Go.")
    assert "error[E-MAN-001]" in done.stderr
    assert "config: {script: script.yaml}" in done.stderr
