"""Stored conversations: `--resume`, `--context`, and the memory hook."""

import json
import os
import signal

import pytest

from tests.support.project import bash, eventually
from tests.support.providers import HOSTED, KEY, Answer, Anthropic
from tests.tools.kits import built_in, faults, hook, hosted, scripted, section

READS = {"conversation": {"read": True}}


def told(session):
    """The text of each message in the session's first request."""
    shas = session.events("inference")[0]["message_shas"]
    messages = [json.loads((session.folder / "blobs" / sha).read_text()) for sha in shas]
    return ["".join(block.get("text", "") for block in message["content"]) for message in messages]


def stored(project):
    return sorted((project.home / ".murmur/conversations").rglob("*.jsonl"))


@pytest.mark.parametrize("kind", HOSTED)
def test_a_session_that_was_stopped_in_a_call_can_be_resumed_under_another_prompt(project, kind):
    with kind([Answer(reasoning="Hm.", **bash("touch began; sleep 1000")), "Done."]) as provider:
        hosted(project, provider)
        process, first, _ = project.start_session("--task", f"Wait. {KEY}")
        eventually((first.folder / "began").exists)
        process.send_signal(signal.SIGINT)
        process.wait(30)
        second = project.run("--resume", "--system-prompt", "Be quick.")
    assert provider.refusals == []
    assert told(second)[::3] == ["Wait. [redacted]", "Go."]
    assert second.event("task_start")["context_id"] == first.event("task_start")["context_id"]
    (path,) = stored(project)
    assert (KEY in path.read_text(), path.parent.stat().st_mode & 0o777) == (False, 0o700)


def test_resume_goes_on_from_the_session_that_is_named(project):
    project.scripted(["ok"])
    first = project.run("--task", "one")
    with stored(project)[0].open("a") as file:
        file.write('{"task_id": "torn')
    project.run("--resume", "--task", "two")
    assert told(project.run("--resume", "--task", "three")) == ["one", "ok", "two", "ok", "three"]
    assert told(project.run(f"--resume={first.id[-8:]}", "--task", "other")) == ["one", "ok", "other"]


def test_a_resumed_conversation_is_compacted_if_it_must_be_and_stays_so(project):
    with Anthropic(["long " * 2000, "Notes.", "second", "third"]) as provider:
        hosted(project, provider, built_in("hook-compact"), context={"max_tokens": 2000})
        project.run()
        project.run("--resume", "--task", "More.")
        notes, *rest = told(project.run("--resume"))
    assert (notes.endswith("Notes."), rest) == (True, ["More.", "second", "Go."])


def test_a_threaded_context_outlives_its_session_within_its_retention(project):
    project.scripted(
        ["ok"], lifecycle={"conversation": "threaded"}, context={"retain": {"max_messages": 4, "max_age": "1d"}}
    )
    project.run("--context", "old")
    os.utime(stored(project)[0], (0, 0))
    sessions = [project.run("--context", "../A b", "--task", text) for text in ("one", "two", "three", "four")]
    assert told(sessions[1]) == ["one", "ok", "two"]
    assert told(sessions[3]) == ["two", "ok", "three", "ok", "four"]
    assert [path.parent.name for path in stored(project)] == ["tester"]


def test_with_the_record_off_nothing_is_stored_and_resume_says_so(project):
    project.scripted(context={"record": "off"})
    project.run()
    assert stored(project) == []
    assert "context.record: is off" in project.mur("run", "--resume", "--task", "Go.").stderr
    project.scripted()
    assert "holds no conversation of ses_" in project.mur("run", "--resume", "--task", "Go.").stderr
    assert "pass --task" in project.mur("run", "--context", "a").stderr
    assert project.mur("run", "--resume", "--context", "a").returncode == project.mur("run", "task.md").returncode == 2


def test_memory_seeds_the_newest_exchanges_or_with_the_task_the_nearest(project):
    def declare(**grants):
        memory = built_in("hook-memory", capabilities=READS | grants)
        scripted(project, [bash("true"), "Noted."], memory, context={"max_tokens": 500})

    declare()
    assert project.run("--task", "The parrot is Polly.").events("context_seed") == []
    project.run("--task", "The harbour is deep.")
    assert told(project.run("--task", "Name the bird.")) == ["The harbour is deep.", "Noted.", "Name the bird."]
    declare(task_io={"read": True})
    assert told(project.run("--task", "Which parrot?")) == ["The parrot is Polly.", "Noted.", "Which parrot?"]
    assert "murmur-hook-memory  seeded" in section(project, "Context")
    assert told(project.run("--context", "other", "--task", "Which parrot?")) == ["Which parrot?"]


def test_memory_without_its_grant_is_a_hook_failure(project):
    scripted(project, ["ok"], built_in("hook-memory"), context={"max_tokens": 500})
    assert faults(project.run()) == [("murmur-hook-memory", "on-task-start", "error")]


def test_a_resumed_task_still_has_its_seeds_and_memory_does_not_repeat_them(project):
    scripted(project, ["ok"], built_in("hook-memory", capabilities=READS), context={"max_tokens": 20_000})
    project.run("--task", "one")
    project.run("--task", "two")
    assert told(project.run("--resume", "--task", "three")) == ["one", "ok", "two", "ok", "three"]
    assert told(project.run("--task", "four")) == ["one", "ok", "two", "ok", "three", "ok", "four"]


def test_memory_recalls_the_answer_that_was_accepted_and_not_one_sent_back(project):
    program = "print(json.dumps({} if given['reopen_count'] else {'reopen-task': 'Check it.'}))"
    checker = hook(project, "checker", program, "on-task-end", "reopen-task")
    memory = built_in("hook-memory", capabilities=READS)
    scripted(project, ["Five.", "Four."], memory, checker, context={"max_tokens": 20_000})
    project.run("--task", "Two and two?")
    assert told(project.run()) == ["Two and two?", "Four.", "Go."]


@pytest.mark.parametrize("kind", HOSTED)
def test_a_conversation_that_ended_in_a_blank_answer_can_be_resumed(project, kind):
    with kind([Answer(reasoning="Hm."), "Done."]) as provider:
        hosted(project, provider)
        project.run()
        assert project.run("--resume").result.strip() == "Done."
    assert provider.refusals == []
