"""Recording a case, replaying it with no key, and doing both from pytest."""

import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from murmur.rig.recording import Recording, read_recording, write_recording
from tests.a2a.capsules import delegate
from tests.rig.rigs import assert_no_sandbox_is_left, case, rig_test, scripted, sessions_of, write_rig
from tests.support.project import bash, merged
from tests.support.providers import KEY, Anthropic, Failure

RECORDING = "rig.recordings/it-works.yaml"
WITH_KEY = {"MODEL_KEY": KEY}
REPLIES = [bash("echo 1e3"), "It is\n1e3."]


def write_pair(project, provider, *, text="Count.", given=None, **manifest):
    """A scripted lead, which gets over any failure of a worker that has a model."""
    inference = {"api_key": "${MODEL_KEY}", "system_prompt": "Be brief.\nBe kind."}
    project.write("worker.yaml", merged(provider.manifest(inference=inference), manifest))
    members = {"lead": scripted(delegate("worker", text=text), "done", calls=["worker"]), "worker": "worker.yaml"}
    write_rig(project, members, case(given=given))


@pytest.fixture
def provider():
    with Anthropic(REPLIES) as provider:
        yield provider


def test_a_recorded_case_replays_through_the_sandbox_with_no_key(project, provider):
    write_pair(project, provider)
    assert f"{RECORDING} would be replayed if it existed" in rig_test(project, status=1).stdout
    assert "recorded)" in rig_test(project, "--record", env=WITH_KEY).stdout
    assert "replayed)" in rig_test(project).stdout

    assert len(provider.requests) == 2
    recorded, replayed = sessions_of(project, "worker")
    assert replayed.stdouts == ["1e3"]
    assert sessions_of(project, "lead")[-1].outputs == ["It is\n1e3."]
    for count in ("input_tokens", "output_tokens"):
        assert replayed.event("task_end")[count] == recorded.event("task_end")[count]

    text = (project.folder / RECORDING).read_text()
    assert (KEY in text, list(yaml.safe_load(text)["members"])) == (False, ["worker"])
    assert "      Be brief.\n      Be kind.\n" in text
    provider.replies.extend(REPLIES)
    assert "live models)" in rig_test(project, "--live", env=WITH_KEY).stdout
    assert len(provider.requests) == 4


@pytest.mark.parametrize("compaction", [{}, {"model": "smaller"}])
def test_a_conversation_that_is_compacted_replays_and_is_scripted_with_no_key(project, compaction):
    replies = [bash("date +%N"), "I have looked at the clock.", "It is late."]
    with Anthropic(replies) as provider:
        manifest = provider.manifest(inference={"api_key": "${MODEL_KEY}"})
        manifest = merged(manifest, {"context": {"max_tokens": 50}, "inference": {"compaction": compaction}})
        manifest["artifacts"].append({"name": "murmur-hook-compact", "version": "1.0.0", "runtime": "hook"})
        project.write("worker.yaml", manifest)
        swapped = case("swapped", given={"worker": {"replies": replies}}, answer="It is late.")
        write_rig(project, {"worker": "worker.yaml"}, case(answer="It is late."), swapped)
        rig_test(project, "--record", "-k", "it works", env=WITH_KEY)
        assert "replayed)" in rig_test(project).stdout
        assert len(provider.requests) == 3
    assert [len(session.events("compaction")) for session in sessions_of(project, "worker")] == [1, 1, 1]


def test_a_change_to_what_the_model_was_given_makes_the_recording_stale(project, provider):
    write_pair(project, provider)
    rig_test(project, "--record", env=WITH_KEY)
    changes = {
        "-Be kind. +Be rude.": {"inference": {"system_prompt": "Be brief.\nBe rude."}},
        "the tool git of worker is new": {"capabilities": {"shell": {"allow": ["bash", "git"]}}},
        "the tool bash of worker is gone": {"capabilities": None},
        "and is another": {"inference": {"model": "another"}},
        "a message that it does not hold: 'Guess.'": {"text": "Guess."},
        "the case's faults have changed": {"given": {"worker": {"slow": 0.1}}},
    }
    for said, change in changes.items():
        write_pair(project, provider, **change)
        report = " ".join(rig_test(project, status=1).stdout.split())
        assert f"{RECORDING} is stale" in report
        assert said in report
    assert len(provider.requests) == 2


def test_a_model_that_fails_does_not_cost_the_earlier_recording(project, provider):
    write_pair(project, provider)
    rig_test(project, "--record", env=WITH_KEY)
    before = (project.folder / RECORDING).read_text()
    provider.replies.append(Failure(400, "no credit"))
    assert "nothing was recorded" in rig_test(project, "--record", env=WITH_KEY, status=1).stdout
    assert (project.folder / RECORDING).read_text() == before


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("format: 2", "is not a recording in format 1"),
        ("format: 1\nmembers: {worker: {}}", "it-works.yaml:2: members.worker.model: is required"),
        ("format: 1\n<<<<<<< HEAD\nmembers: {}", "it-works.yaml:2"),
    ],
)
def test_a_recording_that_cannot_be_read_is_an_error_and_never_a_live_call(project, provider, text, said):
    write_pair(project, provider)
    project.write(RECORDING, text)
    assert said in rig_test(project, env=WITH_KEY, status=1).stdout
    assert provider.requests == []


AWKWARD = ["1e3", "0o7", "no", "~", "<<", "=", "2026-01-01", " a\n", "a \n\n", "\r\n", "\x85", "\0", "\ud800", "\ufeff"]
TEXT = st.text() | st.sampled_from(AWKWARD) | st.lists(st.sampled_from(AWKWARD)).map("".join)
VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT


@given(text=TEXT, arguments=TEXT | st.dictionaries(TEXT, VALUES))
def test_whatever_a_model_says_is_read_back_exactly(tmp_path_factory, text, arguments):
    reply = {"text": text, "tool_calls": [{"name": "bash", "input": arguments}]}
    member = {"model": "m", "prompt": text, "tools": {}, "tasks": [{"message": text, "replies": [reply]}]}
    recording = Recording.model_validate({"format": 1, "members": {"a": member}})
    path = tmp_path_factory.getbasetemp() / "recording.yaml"
    write_recording(path, recording)
    assert read_recording(path) == recording


USERS_TESTS = """
import asyncio, os
from murmur import Rig

rig = Rig("rig.yaml")

def test_it_records_then_replays():
    rig.test("it works", record=True)
    result = rig.test("it works")
    assert (result.answer, result.calls, result.tools["worker"]) == ("done", ["lead -> worker"], ["bash"])
    assert (result.turns, result.traces["worker"].name) == (4, "trace.jsonl")

def test_it_runs_inside_a_loop():
    async def inside():
        return rig.test(rig.cases[0]).state
    assert asyncio.run(inside()) == "completed"

def test_that_fails():
    Rig("wrong.yaml").test("it works")
"""


def test_pytest_records_replays_and_reports_a_failure(project, provider):
    write_pair(project, provider)
    project.write("wrong.yaml", {"members": {"a": {"stub": "ping"}}, "cases": [case(answer="pong")]})
    project.write("test_mine.py", USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    done = subprocess.run(command, cwd=project.folder, env=project.env | WITH_KEY, capture_output=True, text=True)
    assert "1 failed, 2 passed" in done.stdout, done.stdout
    assert 'expected: "pong"' in done.stdout
    assert len(provider.requests) == 2
    assert_no_sandbox_is_left(project)


def test_importing_the_package_loads_nothing_else():
    listing = "import sys, murmur; print([name for name in sys.modules if name.startswith('murmur.')])"
    assert subprocess.check_output([sys.executable, "-c", listing], text=True) == "[]\n"
