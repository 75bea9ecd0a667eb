"""What a provider attaches to a reply goes back to it for as long as it is valid, and to no other."""

import json

import pytest

from murmur.drivers.messages import DriverError
from tests.drivers.client import converse
from tests.drivers.test_streams import stream_of
from tests.support.project import bash
from tests.support.providers import (
    Answer,
    Anthropic,
    DeepSeek,
    Failure,
    Gemini,
    Mistral,
    OpenAi,
    OpenRouter,
    Responses,
)
from tests.tools.kits import hook, hosted

THOUGHT = "Let me see. " * 3
ATTACHING = (Anthropic, Responses, DeepSeek, Gemini, OpenRouter, Mistral)
BOUND = (Anthropic, OpenRouter)
CALL = {"index": 0, "id": "a", "function": {"name": "bash", "arguments": "{}"}}


class Lenient(OpenAi):
    """Takes back any field."""

    def check_message(self, message, place, body):
        pass


def thinking(*commands):
    return Answer("One moment.", reasoning=THOUGHT, **bash(*commands))


def said(request):
    return request.body.get("messages") or request.body["input"]


def without_cache_marks(value):
    return json.dumps(value).replace(', "cache_control": {"type": "ephemeral"}', "")


def sent_back(*deltas):
    with Lenient([stream_of(*deltas), "Done."]) as provider:
        converse(provider)
    return said(provider.requests[1])[2]


def test_gemini_gets_the_signature_of_each_step_back():
    with Gemini([thinking("ls", "pwd"), thinking("ls"), "Done."]) as provider:
        replies = converse(provider)
    calls = [call for message in said(provider.requests[-1]) for call in message.get("tool_calls", [])]
    assert ["extra_content" in call for call in calls] == [True, False, True]
    assert (provider.refusals, "skip_thought" in str(calls)) == ([], False)
    assert replies[0].usage.output > provider.usages[0]["completion_tokens"]


def test_openrouter_gets_its_reasoning_back_in_whole_items():
    with OpenRouter([thinking("ls"), "Done."]) as provider:
        converse(provider)
    thought, encrypted = said(provider.requests[1])[2]["reasoning_details"]
    assert (provider.refusals, thought["text"], encrypted["type"]) == ([], THOUGHT, "reasoning.encrypted")


def test_thinking_that_came_as_a_part_of_the_content_goes_back_as_one():
    with Mistral([thinking("ls"), "Done."]) as provider:
        converse(provider)
    assert said(provider.requests[1])[2]["content"] == [
        {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]},
        {"type": "text", "text": "One moment."},
    ]


@pytest.mark.parametrize("kind", [Anthropic, Responses])
def test_a_field_on_a_call_goes_back_in_the_other_formats_too(kind):
    with kind([thinking("ls"), "Done."]) as provider:
        converse(provider)
    assert '"caller": {"type": "direct"}' in json.dumps(said(provider.requests[1]))


def test_fields_of_any_name_go_back_and_those_that_describe_the_stream_do_not():
    labels = {"role": "assistant", "channel": "analysis", "index": 0, "mood": "calm", "nothing": None}
    message = sent_back(
        labels | {"inner_text": "ha", "state": {"token": "ab"}},
        labels | {"inner_text": "ha", "state": {"token": "cd", "n": 1}, "tool_calls": [CALL]},
        {"tool_calls": [{"index": 0, "proof": [1], "function": {"seal": "x"}}]},
    )
    call = {"id": "a", "type": "function", "proof": [1], "function": CALL["function"] | {"seal": "x"}}
    fields = {"mood": "calm", "inner_text": "haha", "state": {"token": "abcd", "n": 1}}
    assert message == {"role": "assistant", "content": "", "tool_calls": [call]} | fields


def test_items_that_share_an_index_stay_apart_unless_one_continues_the_other():
    pieces = [
        {"type": "summary", "summary": "A"},
        {"type": "summary", "summary": "B"},
        {"type": "encrypted", "data": "1"},
        {"type": "encrypted", "data": "2"},
        {"type": "text", "text": "C"},
        {"type": "text", "signature": "c"},
        {"type": "text", "text": "D", "signature": "d"},
    ]
    message = sent_back(*({"reasoning_details": [each | {"index": 0}]} for each in pieces), {"tool_calls": [CALL]})
    whole = [pieces[0] | {"summary": "AB"}, *pieces[2:4], pieces[4] | pieces[5], pieces[6]]
    assert message["reasoning_details"] == [each | {"index": 0} for each in whole]


def test_a_field_that_the_server_sends_but_will_not_take_is_left_out_from_then_on():
    first = stream_of({"reasoning_content": "Hm.", "latency": 5, "tool_calls": [CALL | {"rank": 1}]})
    notices = []
    with DeepSeek([first, bash("ls"), "Done."]) as provider:
        converse(provider, notices=notices)
    assert [notice.message.rpartition("without ")[2] for notice in notices] == ["latency", "rank"]
    assert (len(provider.refusals), said(provider.requests[-1])[2]["reasoning_content"]) == (2, "Hm.")


def test_reasoning_that_is_no_longer_accepted_is_left_out_and_new_reasoning_is_not():
    refusal = Failure(400, "The encrypted content for item rs_0001 could not be verified.")
    with Responses([thinking("ls"), refusal, thinking("pwd"), "Done."]) as provider:
        converse(provider)
    counts = [sum(item["type"] == "reasoning" for item in said(request)) for request in provider.requests]
    assert counts == [0, 1, 0, 1]


def test_a_refusal_that_leaving_things_out_does_not_cure_is_an_error():
    refusals = [Failure(400, "Invalid signature.")] * 3
    with Responses([thinking("ls"), *refusals]) as provider, pytest.raises(DriverError, match="Invalid signature"):
        converse(provider)
    assert len(provider.requests) == 3


@pytest.mark.parametrize("kind", ATTACHING)
def test_a_resumed_conversation_is_sent_as_it_was_and_is_still_accepted_under_another_prompt(project, kind):
    with kind([thinking("ls"), Answer("Done.", reasoning=THOUGHT)] * 3) as provider:
        hosted(project, provider)
        project.run()
        project.run("--resume")
        project.run("--resume", "--system-prompt", "Be quick.")
    assert provider.refusals == []
    before, resumed, _, changed, last = map(said, provider.requests[1:])
    assert without_cache_marks(resumed[: len(before)]) == without_cache_marks(before)
    if kind in BOUND:
        assert ("signature" in str(resumed), "signature" in str(changed), "signature" in str(last)) == (
            True,
            False,
            True,
        )
    else:
        assert changed[1 : len(before)] == before[1:]


def test_another_model_is_sent_nothing_that_the_first_attached(project):
    for kind, arguments in ((OpenRouter, ()), (Gemini, ["--resume"]), (OpenAi, ["--resume"])):
        with kind([thinking("ls"), Answer("Done.", reasoning=THOUGHT)]) as provider:
            hosted(project, provider)
            project.run(*arguments)
        assert provider.refusals == []
    assert len(said(provider.requests[0])) == 10


KEEPS_THE_TAIL = """
    assert "opaque" not in json.dumps(given)
    made = {"role": "assistant", "content": [{"type": "tool_call", "id": "mine", "name": "bash", "input": {}}]}
    reply, result = given["messages"][-2:]
    reply["content"][0]["text"] = "Shortened."
    print(json.dumps({"replace-context": [made, result | {"tool_call_id": "mine"}, reply, result]}))
"""


@pytest.mark.parametrize("kind", ATTACHING)
def test_a_reply_that_a_compaction_keeps_has_its_attachments_where_they_are_still_valid(project, kind):
    with kind([thinking("seq 2000"), thinking("echo latest"), thinking("true"), "Done."]) as provider:
        tail = hook(project, "tail", KEEPS_THE_TAIL, "on-compaction", "replace-context")
        hosted(project, provider, tail, context={"max_tokens": 2000})
        session = project.run()
    assert (provider.refusals, len(session.events("compaction"))) == ([], 1)
    after = json.dumps(said(provider.requests[2]))
    assert "Shortened." in after
    marks = {Responses: "encrypted_content", Gemini: '"thought_signature"'}
    kept = after.count(marks.get(kind, THOUGHT)) - after.count('"thought_signature": "skip_')
    assert kept == (kind not in BOUND)


def test_a_replay_has_the_same_requests_and_replies_as_its_recording(project):
    project.start_cold()
    with Gemini([thinking("echo one"), thinking("echo two"), "Done."]) as provider:
        hosted(project, provider)
        recorded = project.run()
    assert project.mur("run", "--replay", recorded.id).returncode == 0
    first, again = (
        [(e["message_shas"], e["response_sha"]) for e in each.events("inference")] for each in project.sessions()
    )
    assert first == again


def test_thinking_in_which_a_secret_was_masked_does_not_go_back_with_a_broken_signature(project):
    with Anthropic([Answer(reasoning="It is hunter2-hunter2.", **bash("true")), "Done."]) as provider:
        hosted(project, provider, sandbox={"secrets": {"WORD": "${WORD}"}})
        project.run(env={"WORD": "hunter2-hunter2"})
    assert provider.refusals == []
