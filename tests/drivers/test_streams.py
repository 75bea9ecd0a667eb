"""What the drivers send, and what they make of the streams that come back."""

import json
import time
from itertools import repeat

import pytest

from murmur.drivers import transport
from murmur.drivers.messages import DriverError, Opaque, PromptPrefix, Text, ToolSchema, Usage
from tests.drivers.client import ask, converse
from tests.support.project import bash
from tests.support.providers import (
    HOSTED,
    KEY,
    Answer,
    Anthropic,
    DeepSeek,
    Gemini,
    LlamaCpp,
    Mistral,
    Ollama,
    OpenAi,
    OpenRouter,
    Raw,
    Responses,
    Vllm,
    sse,
)

EVERY = (*HOSTED, Responses, Gemini, OpenRouter, Mistral, Ollama, Vllm, LlamaCpp)
AWKWARD = 'é 漢字 🙂 \u2028 \x85 "quoted" \\ \r\n\ndata: [DONE]\n\n end'
DEEP = '{"a":' * 600 + "1" + "}" * 600


def stream_of(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": finish}]}]
    return Raw([*map(sse, chunks), sse("[DONE]")])


def byte_by_byte(events):
    return [bytes([byte]) for byte in b"".join(events).replace(b"\n", b"\r\n")]


@pytest.mark.parametrize("kind", EVERY)
def test_text_and_calls_arrive_exactly_however_the_bytes_are_split(kind):
    calls = [*bash(AWKWARD, "ls")["tool_calls"], {"name": "bash", "input": {}}]
    with kind([Answer(AWKWARD, calls, reasoning=AWKWARD, edit=byte_by_byte), "Done."]) as provider:
        first, last = converse(provider)
    assert first.message.text == AWKWARD
    assert [{"name": call.name, "input": call.input} for call in first.message.calls] == calls
    assert (first.stop_reason, last.stop_reason, last.message.text) == ("tool_call", "end_turn", "Done.")


@pytest.mark.parametrize("kind", EVERY)
def test_a_reply_that_is_not_streamed_is_read_like_one_that_is(kind):
    seen = []
    for streamed in (True, False):
        with kind([Answer(AWKWARD, reasoning="Hm.", streamed=streamed, **bash("ls", "ls")), "Done."]) as provider:
            first, _ = converse(provider)
        seen.append((first.body, first.usage, provider.requests[1].body))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("thinking", ["Let me see.\n", ""])
def test_anthropic_gets_its_signed_thinking_back_in_every_later_turn(thinking):
    with Anthropic([Answer(" \n", reasoning=thinking, **bash("ls"))] * 3 + ["Done."]) as provider:
        converse(provider)
    sent = [message["content"] for message in provider.requests[-1].body["messages"][1::2]]
    assert [[block["type"] for block in blocks] for blocks in sent] == [
        ["thinking", "redacted_thinking", "tool_use"]
    ] * 3
    assert sent[0][0]["thinking"] == thinking


def test_thinking_that_was_cut_off_before_its_signature_is_not_kept():
    def unsigned(events):
        return [event for event in events if b"signature_delta" not in event and b'"index": 1' not in event]

    with Anthropic([Answer(reasoning="Let me", stop="max_tokens", edit=unsigned)]) as provider:
        assert ask(provider).message.content == ()


@pytest.mark.parametrize("kind", [DeepSeek, Ollama, Vllm, LlamaCpp])
def test_reasoning_goes_back_under_the_name_that_it_came_with(kind):
    with kind([Answer(reasoning=AWKWARD, **bash("ls")), bash("ls"), "Done."]) as provider:
        replies = converse(provider)
    assert replies[0].message.text == ""
    sent = [message for message in provider.requests[-1].body["messages"] if message["role"] == "assistant"]
    assert [message.get(kind.reasoning_field) for message in sent] == [AWKWARD, "" if kind is DeepSeek else None]


def test_responses_get_their_reasoning_and_phases_back_and_store_nothing():
    replies = [Answer("Looking.", reasoning="", **bash("ls")), Answer(reasoning="", stop="max_output_tokens")]
    with Responses(replies) as provider:
        _, last = converse(provider, "A long task. " * 400, max_tokens=77)
    body, counts = provider.requests[1].body, provider.usages[1]
    assert (body["store"], body["max_output_tokens"], body["instructions"]) == (False, 77, "Be brief.")
    assert [item.get("phase", item["type"]) for item in body["input"]] == [
        *("message", "reasoning", "commentary", "function_call", "function_call_output")
    ]
    assert last.message.content == ()
    assert last.usage == Usage(
        counts["input_tokens"], counts["output_tokens"], *counts["input_tokens_details"].values()
    )


@pytest.mark.parametrize(
    ("kind", "model", "suffix"),
    [
        (OpenAi, "gpt-5.2", ""),
        (OpenAi, "gpt-35-turbo", ""),
        (OpenAi, "gpt-5.4", "/v1/chat/completions"),
        (Responses, "gpt-5.4-mini", ""),
        (Responses, "gpt-6.1-sol", "/v1"),
        (Responses, "gpt-5", "/v1/responses"),
    ],
)
def test_the_endpoint_or_else_the_model_decides_between_openais_two_apis(kind, model, suffix):
    with kind(["Hi."], models=[model]) as provider:
        assert ask(provider, endpoint=provider.url + suffix).message.text == "Hi."


def test_each_anthropic_turn_reads_the_whole_last_request_from_the_cache_even_after_thirty_calls():
    with Anthropic([bash("ls"), bash(*["ls"] * 30), bash("ls"), bash("ls"), "Done."]) as provider:
        usages = [reply.usage for reply in converse(provider, "A long task. " * 400)]
    assert [usage.cached for usage in usages] == [0] + [usage.input for usage in usages[:-1]]


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize("arguments", ['{"command": "ls', "[1]", '{"n": NaN}', pytest.param(DEEP, id="deep")])
def test_arguments_that_are_not_a_json_object_stay_text_and_the_conversation_goes_on(kind, arguments):
    with kind([Answer(tool_calls=[{"name": "no such.tool", "input": arguments}]), "Sorry."]) as provider:
        first, last = converse(provider)
    assert (first.message.calls[0].input, last.message.text) == (arguments, "Sorry.")


def test_responses_are_asked_for_again_after_an_overload_and_after_reasoning_that_is_nested_too_deeply():
    overload = {"type": "response.failed", "response": {"error": {"code": "server_is_overloaded", "message": "Busy."}}}

    def deepened(events):
        return [event.replace(b'"summary": []', f'"summary": [{DEEP}]'.encode()) for event in events]

    with Responses([Raw([sse(overload)]), Answer("No.", reasoning="", edit=deepened), "Yes."]) as provider:
        reply = ask(provider)
    assert (reply.message.text, reply.attempts) == ("Yes.", 3)


def test_arguments_go_back_in_the_characters_that_the_model_wrote():
    with OpenAi([bash("echo 漢字"), "Done."]) as provider:
        converse(provider)
    assert "漢字" in provider.requests[1].body["messages"][2]["tool_calls"][0]["function"]["arguments"]


@pytest.mark.parametrize(
    "marks",
    [({"index": 0}, {"index": 1}), ({"index": 0, "id": "a"}, {"index": 0, "id": "b"}), ({"index": 0},) * 2, ({},) * 2],
)
def test_calls_without_ids_or_distinct_indexes_stay_apart(marks):
    functions = [{"name": "bash", "arguments": '{"command": "one"}'}, {"name": "bash", "arguments": {"command": "two"}}]
    deltas = [{"tool_calls": [mark | {"function": each}]} for mark, each in zip(marks, functions, strict=True)]
    with Ollama([stream_of(*deltas), "Done."]) as provider:
        first, _ = converse(provider)
    assert [call.input["command"] for call in first.message.calls] == ["one", "two"]
    assert len({call.id for call in first.message.calls}) == 2
    assert (first.stop_reason, first.usage) == ("tool_call", Usage())


def test_pieces_of_two_calls_may_alternate_and_repeat_their_names():
    pieces = [(0, '{"command":'), (1, '{"command":'), (0, '"one"}'), (1, '"two"}'), (1, "")]
    deltas = [{"tool_calls": [{"index": at, "function": {"name": "bash", "arguments": text}}]} for at, text in pieces]
    with Vllm([stream_of(*deltas), "Done."]) as provider:
        first, _ = converse(provider)
    assert [call.input for call in first.message.calls] == [{"command": "one"}, {"command": "two"}]


@pytest.mark.parametrize("kind", [*HOSTED, Responses])
def test_half_a_surrogate_pair_is_never_sent(kind):
    with kind([Answer("a\ud83d", **bash("b\ud83d")), "Done."]) as provider:
        first, _ = converse(provider, "c\udc80")
    assert (first.message.text, first.message.calls[0].input) == ("a\ufffd", {"command": "b\ufffd"})


def test_a_surrogate_pair_split_between_events_is_joined():
    with OpenAi([stream_of({"content": "\ud83d"}, {"content": "\ude42"})]) as provider:
        assert ask(provider).message.text == "🙂"


def test_a_key_is_masked_in_every_part_of_a_reply():
    with DeepSeek([Answer(KEY, [{"name": KEY, "input": {KEY: [KEY]}}], reasoning=KEY), "Done."]) as provider:
        first, _ = converse(provider)
    assert first.message.content[:2] == (Opaque("deepseek", {"reasoning_content": "[redacted]"}), Text("[redacted]"))
    assert KEY.encode() not in first.body.data


@pytest.mark.parametrize("kind", [*HOSTED, Responses])
def test_a_request_may_have_no_system_prompt_and_no_tools(kind):
    with kind(["Hi."]) as provider:
        assert ask(provider, prefix=PromptPrefix("")).message.text == "Hi."
    body = provider.requests[0].body
    assert [message["role"] for message in body.get("messages") or body["input"]] == ["user"]
    assert not {"system", "instructions", "tools"} & set(body)


@pytest.mark.parametrize("kind", [*HOSTED, Responses])
def test_a_tool_whose_schema_has_variants_is_offered_with_the_properties_of_all(kind):
    add, drop = ({"properties": {"action": {"const": name}, name: {"type": "string"}}} for name in ("add", "drop"))
    schema = {"type": "object", "oneOf": [add, {"$ref": "#/$defs/Drop"}, True], "$defs": {"Drop": drop}, "not": {}}
    with kind(["Hi."]) as provider:
        ask(provider, prefix=PromptPrefix("", (ToolSchema("edit", "Edits.", schema),)))
    (tool,) = provider.requests[0].body["tools"]
    sent = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    either = {"anyOf": [{"const": "add"}, {"const": "drop"}]}
    assert sent["properties"] == {"action": either, "add": {"type": "string"}, "drop": {"type": "string"}}


def test_events_that_the_driver_does_not_know_are_skipped():
    news = [sse({"type": "news"}, "news"), sse({"type": "content_block_delta", "index": 0, "delta": {"type": "news"}})]
    with Anthropic([Answer("Hi.", edit=lambda events: events[:3] + news + events[3:])]) as provider:
        assert ask(provider).message.text == "Hi."


@pytest.mark.parametrize(
    ("kind", "stop"), [(Anthropic, "max_tokens"), (OpenAi, "length"), (Responses, "max_output_tokens")]
)
def test_a_stop_at_the_token_limit_is_told_apart_from_an_answer(kind, stop):
    with kind([Answer("Half", stop=stop)]) as provider:
        reply = ask(provider)
    assert (reply.stop_reason, reply.message.text) == ("max_tokens", "Half")


@pytest.mark.parametrize(
    ("kind", "stop"),
    [(Anthropic, "max_tokens"), (OpenAi, "length"), (Mistral, "model_length"), (Responses, "max_output_tokens")],
)
@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("cut", [{}, {"command": "rm -r build"}])
def test_a_call_that_the_limit_cut_is_text_even_if_its_json_is_whole(kind, stop, streamed, cut):
    calls = [*bash("ls")["tool_calls"], {"name": "bash", "input": cut}]
    with kind([Answer(tool_calls=calls, stop=stop, streamed=streamed), "Sorry."]) as provider:
        first, _ = converse(provider)
    assert [call.input for call in first.message.calls] == [{"command": "ls"}, json.dumps(cut) if cut else ""]


@pytest.mark.parametrize("is_in_config", [False, True])
def test_a_call_that_used_the_last_token_is_cut_whatever_reason_the_server_gives(is_in_config):
    with Vllm([bash("ls"), "Done."] * 2) as provider:
        whole, _ = converse(provider)
        limit = {"max_tokens": whole.usage.output}
        cut, _ = converse(provider, **({"config": limit} if is_in_config else limit))
    assert (whole.stop_reason, cut.stop_reason) == ("tool_call", "max_tokens")
    assert cut.message.calls[0].input == '{"command": "ls"}'


@pytest.mark.parametrize(
    ("counts", "thinking", "output"),
    [
        ({"completion_tokens": 30, "total_tokens": 50}, 25, 30),
        ({"completion_tokens": 5, "total_tokens": 50}, None, 30),
        ({"completion_tokens": 5, "total_tokens": 50}, 25, 30),
        ({"completion_tokens": 5, "total_tokens": 900}, 25, 30),
        ({"completion_tokens": 5}, 25, 30),
        ({"total_tokens": 50}, None, 30),
        ({"completion_tokens": 30, "total_tokens": 0}, None, 30),
    ],
)
def test_thinking_counts_as_output_once(counts, thinking, output):
    usage = {"prompt_tokens": 20, "completion_tokens_details": {"reasoning_tokens": thinking}} | counts
    chunk = {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}], "usage": usage}
    with Gemini([Raw([sse(chunk), sse("[DONE]")])]) as provider:
        assert ask(provider).usage.output == output


@pytest.mark.parametrize(
    ("kind", "stop", "why"),
    [
        (Anthropic, "refusal", ": It could do harm."),
        (Anthropic, "model_context_window_exceeded", ""),
        (OpenAi, "content_filter", ""),
        (Gemini, "content_filter: PROHIBITED_CONTENT", ""),
        (Responses, "content_filter", ""),
    ],
)
def test_a_reply_that_the_provider_stopped_is_an_error_and_is_not_asked_for_again(kind, stop, why):
    with kind([Answer("Half", stop=stop), "unreached"]) as provider, pytest.raises(DriverError, match=stop + why):
        ask(provider)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("kind", "model", "field", "role"),
    [
        (OpenAi, "o3", "max_completion_tokens", "developer"),
        (OpenAi, "gpt-5", "max_completion_tokens", "developer"),
        (OpenAi, "gpt-4.1", "max_completion_tokens", "system"),
        (DeepSeek, "deepseek-flash", "max_tokens", "system"),
        (Ollama, "gpt-oss:20b", "max_tokens", "system"),
        (Ollama, "olmo2", "max_tokens", "system"),
    ],
)
def test_the_cap_and_the_system_role_suit_the_model(kind, model, field, role):
    with kind(["Hi."], models=[model]) as provider:
        ask(provider, max_tokens=77)
    body = provider.requests[0].body
    assert (body[field], body["messages"][0]["role"]) == (77, role)


@pytest.mark.parametrize(
    ("kind", "suffix", "path"),
    [
        (Anthropic, "/", "/v1/messages"),
        (Anthropic, "/v1", "/v1/messages"),
        (Anthropic, "/team/anthropic", "/team/anthropic/v1/messages"),
        (Anthropic, "/v1/messages", "/v1/messages"),
        (Ollama, "/v1", "/v1/chat/completions"),
        (Ollama, "/v1/", "/v1/chat/completions"),
        (OpenAi, "/v1beta/openai", "/v1beta/openai/chat/completions"),
        (OpenAi, "/api/chat/completions", "/api/chat/completions"),
        (OpenAi, "/a%2Fb", "/a%2Fb/v1/chat/completions"),
        (OpenAi, "/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions"),
        (Responses, "", "/v1/responses"),
        (Responses, "/openai/v1/", "/openai/v1/responses"),
        (DeepSeek, "", "/chat/completions"),
        (DeepSeek, "/v1", "/v1/chat/completions"),
    ],
)
def test_an_endpoint_gets_only_the_path_that_it_lacks(kind, suffix, path):
    with kind(["Hi."]) as provider:
        provider.prefixes = [path.removesuffix(kind.route)]
        assert ask(provider, endpoint=provider.url + suffix).message.text == "Hi."
    assert provider.requests[0].query == ({"api-version": "1"} if "?" in suffix else {})


@pytest.mark.parametrize("start", [b"data: ", b": "])
def test_a_line_that_never_ends_is_given_up_at_the_size_limit(start, monkeypatch):
    monkeypatch.setattr(transport, "MAX_STREAM_BYTES", 1 << 20)
    with OpenAi([Raw([start, *repeat(b"x" * 65536, 64)])]) as provider, pytest.raises(DriverError, match="over 1 MiB"):
        ask(provider)


def test_a_stream_of_90_seconds_with_a_silence_of_70_arrives_whole():
    text = json.dumps(list(range(100)))

    def slowly(events):
        for index, event in enumerate(events):
            time.sleep(20 / len(events) + (70 if index == len(events) // 2 else 0))
            yield event

    with Anthropic([Answer(text, edit=slowly)]) as provider:
        reply = ask(provider)
    assert (reply.message.text, reply.attempts) == (text, 1)
