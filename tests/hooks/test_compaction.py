"""Compaction and seeding, against servers that refuse what the real providers refuse."""

import json

import pytest

from tests.support.project import bash
from tests.support.providers import HOSTED, Answer, Anthropic, Failure
from tests.tools.kits import answering, built_in, faults, hook, hosted, scripted, section

COMPACT = built_in("hook-compact")
SMALL = {"context": {"max_tokens": 2000}}


def thinking(command):
    return Answer(reasoning="Let me see.", **bash(command))


FILLING = [thinking("seq 2000"), thinking("echo latest")]


@pytest.mark.parametrize("kind", HOSTED)
def test_after_a_summary_the_provider_accepts_the_next_requests(project, kind):
    with kind([*FILLING, Answer("We counted.", reasoning="Hm."), thinking("true"), "Done."]) as provider:
        rules = {"dump_summaries": True, "system_prompt": "Summarise."}
        hosted(project, provider, COMPACT, inference={"compaction": rules}, **SMALL)
        session = project.run("--task", "Count.")
    assert provider.refusals == []
    asked, after = (json.dumps(provider.requests[index].body) for index in (2, 3))
    assert all(words in asked for words in ("Summarise.", "Count.", "latest"))
    assert ("We counted." in after, "1999" in after) == (True, False)
    calls, compaction = session.events("inference"), session.event("compaction")
    assert [each.get("origin") for each in calls] == [None, None, "hook:murmur-hook-compact", None, None]
    assert compaction["tokens_before"] == calls[1]["input_tokens"] + calls[1]["output_tokens"]
    end = session.event("session_end")
    assert (end["total_turns"], end["total_input_tokens"]) == (4, sum(each["input_tokens"] for each in calls))
    assert "We counted." in json.loads((session.folder / "out/compaction-summaries.jsonl").read_text())["summary"]
    assert "fired:      yes  at turn 1" in section(project, "Compaction")


@pytest.mark.parametrize("kind", HOSTED)
def test_a_hooks_own_replacement_is_made_fit_for_the_provider(project, kind):
    program = """
        made = {"role": "assistant", "content": [{"type": "tool_call", "id": "my call", "name": "bash", "input": {}}]}
        result = {"role": "tool", "tool_call_id": "my call", "content": "", "is_error": True}
        ending = [{"role": "user", "content": " "}, {"role": "assistant", "content": "So far, so good."}]
        print(json.dumps({"replace-context": [*given["messages"][-2:], made, result, made, result, *ending]}))
    """
    with kind([*FILLING, thinking("true"), "Done."]) as provider:
        hosted(project, provider, hook(project, "tail", program, "on-compaction", "replace-context"), **SMALL)
        session = project.run()
    assert (provider.refusals, len(session.events("compaction"))) == ([], 1)
    assert "echo latest" in json.dumps(provider.requests[2].body)


def test_when_the_compaction_model_fails_the_main_one_is_asked(project):
    with Anthropic([*FILLING, Failure(400), "Notes.", "Done."]) as provider:
        hosted(project, provider, COMPACT, inference={"compaction": {"model": "claude-haiku-4-5"}}, **SMALL)
        session = project.run()
    assert [request.body["model"] for request in provider.requests[2:4]] == ["claude-haiku-4-5", provider.model]
    assert (len(session.events("compaction")), faults(session)) == (1, [])


@pytest.mark.parametrize(
    ("program", "reason", "arms"),
    [
        (None, "no_hook_replacement", []),
        ("pass", "no_hook_replacement", []),
        ("print(json.dumps({'replace-context': [{'role': 'system'}]}))", "no_hook_replacement", ["error"]),
        ("print(json.dumps({'replace-context': given['messages'][:-1]}))", "unresolved_tool_call", []),
        ("print(json.dumps({'replace-context': given['messages'][-1:]}))", "unresolved_tool_call", []),
    ],
)
def test_a_declined_compaction_leaves_the_conversation_alone(project, program, reason, arms):
    hooks = [hook(project, "mine", program, "on-compaction", "replace-context")] if program else []
    with Anthropic([*FILLING, "Done."]) as provider:
        hosted(project, provider, *hooks, **SMALL)
        session = project.run()
    assert len(session.events("inference")[-1]["message_ids"]) == 5
    assert [arm for _, _, arm in faults(session)] == arms
    assert section(project, "Compaction").strip().endswith(reason)


def seeds(count, size=140):
    """Each is about 50 tokens, against a budget of 200."""
    return [{"role": ("user", "assistant")[n % 2], "content": f"{n}".ljust(size, ".")} for n in range(count)]


@pytest.mark.parametrize(
    ("proposed", "context", "outcome", "reason", "kept"),
    [
        (seeds(2), SMALL, "seeded", None, 2),
        (seeds(4, 155), SMALL, "trimmed", None, 2),
        (seeds(8), SMALL, "compacted", None, 1),
        (seeds(20), SMALL, "rejected", "overflow_over_limit", 0),
        (seeds(1, 1000), SMALL, "rejected", "message_over_budget", 0),
        (seeds(1), {}, "rejected", "no_budget", 0),
    ],
)
def test_a_seed_is_held_to_its_budget(project, proposed, context, outcome, reason, kept):
    seeder = hook(project, "seeder", answering({"seed-context": proposed}), "on-task-start", "seed-context")
    scripted(project, ["Short."], seeder, COMPACT, **context)
    session = project.run()
    seed = session.event("context_seed")
    assert (seed["outcome"], seed.get("reason"), len(seed["message_ids"])) == (outcome, reason, kept)
    assert seed["tokens"] <= seed["budget_tokens"]
    assert session.events("inference")[-1]["message_ids"][:-1] == seed["message_ids"]
    assert faults(session) == ([("seeder", "on-task-start", "seed-rejected")] if reason else [])


def test_a_compacted_session_replays_with_no_summary_and_no_network_for_its_hooks(project, serve):
    server = serve()
    url = f"http://localhost:{server.port}"
    program = f"import urllib.request; urllib.request.urlopen('{url}')"
    caller = hook(project, "caller", program, "on-task-end", capabilities={"network": {"allow": [url]}})
    with Anthropic([*FILLING, "Notes.", thinking("echo after"), "Done."]) as provider:
        hosted(project, provider, COMPACT, caller, inference={"compaction": {"model": provider.model}}, **SMALL)
        project.run()
    done = project.mur("run", "--replay", "@1", "--strict")
    assert (done.returncode, "replay: 0 of 3 tool results differ" in done.stderr) == (0, True), done.stderr
    assert (project.sessions()[-1].result, server.connections) == ("Done.", 1)
