"""The servers that the drivers are tested against: the official SDKs accept them, and they refuse bad requests."""

from copy import deepcopy

import httpx
import pytest

from tests.drivers.client import BASH, converse
from tests.support.project import bash
from tests.support.providers import (
    KEY,
    Answer,
    Anthropic,
    DeepSeek,
    Failure,
    Gemini,
    LlamaCpp,
    Mistral,
    Ollama,
    OpenAi,
    OpenRouter,
    Responses,
    Vllm,
)

CALLING = Answer("One moment.", reasoning="Two commands.", **bash("ls", "pwd"))
STRICT = {"max_retries": 0, "_strict_response_validation": True}


def test_anthropics_sdk_holds_a_conversation_with_the_stand_in():
    import anthropic  # the SDKs take seconds, which each worker would spend on collecting

    with Anthropic([CALLING, "Done.", Failure(529, "Overloaded", midway=True)]) as provider:
        client = anthropic.Anthropic(base_url=provider.url, api_key=KEY, **STRICT)
        messages = [{"role": "user", "content": "Go."}]
        tools = [{"name": BASH.name, "input_schema": BASH.parameters}]
        request = {"model": provider.model, "max_tokens": 100, "tools": tools, "messages": messages}
        with client.messages.stream(**request) as stream:
            first = stream.get_final_message()
        calls = [block for block in first.content if block.type == "tool_use"]
        assert [call.input for call in calls] == [{"command": "ls"}, {"command": "pwd"}]
        assert (first.stop_reason, first.usage.output_tokens) == ("tool_use", provider.usages[0]["output_tokens"])

        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
        assert client.messages.create(**request).content[0].text == "Done."
        counted = client.messages.count_tokens(model=provider.model, tools=tools, messages=messages)
        assert counted.input_tokens == provider.usages[1]["input_tokens"]
        with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
            list(client.messages.create(**request, stream=True))
        assert tuple(model.id for model in client.models.list()) == provider.models
        with pytest.raises(anthropic.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("kind", [OpenAi, DeepSeek, Ollama, Vllm, LlamaCpp])
def test_openais_sdk_holds_a_conversation_with_the_stand_in(kind):
    import openai

    with kind([CALLING, "Done.", Failure(500, "Overloaded", midway=True)], key=KEY) as provider:
        client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY, **STRICT)
        messages = [{"role": "user", "content": "Go."}]
        request = {"model": provider.model, "tools": [{"type": "function", "function": BASH.to_json()}]}
        with client.chat.completions.stream(**request, messages=messages, stream_options={"include_usage": True}) as s:
            first = s.get_final_completion()
        reply = first.choices[0].message
        assert [call.function.arguments for call in reply.tool_calls] == ['{"command": "ls"}', '{"command": "pwd"}']
        assert (reply.content, first.usage.prompt_tokens) == ("One moment.", provider.usages[0]["prompt_tokens"])

        call_fields = {"id": True, "type": True, "function": {"name", "arguments"}}
        fields = {"role": True, "content": True, "reasoning_content": True, "tool_calls": {"__all__": call_fields}}
        messages.append(reply.model_dump(include=fields))
        messages += [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in reply.tool_calls]
        assert client.chat.completions.create(**request, messages=messages).choices[0].message.content == "Done."
        with pytest.raises(openai.APIError, match="Overloaded"):
            list(client.chat.completions.create(**request, messages=messages, stream=True))
        assert tuple(model.id for model in client.models.list()) == provider.models
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


def test_openais_sdk_reads_the_responses_stand_in():
    import openai

    with Responses([CALLING, Failure(500, "Overloaded", midway=True)]) as provider:
        client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY, **STRICT)
        request = {"model": provider.model, "input": [{"role": "user", "content": "Go."}]}
        with client.responses.stream(**request) as stream:
            first = stream.get_final_response()
        assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"]
        assert (first.output_text, first.usage.input_tokens) == ("One moment.", provider.usages[0]["input_tokens"])
        assert list(client.responses.create(**request, stream=True))[-1].response.error.message == "Overloaded"


def test_openais_sdk_reads_a_call_of_a_custom_tool_in_a_namespace():
    import openai

    tools = [SPACE | {"tools": [{"type": "custom", "name": "set"}]}]
    with Responses([{"tool_calls": [{"name": "clock.set", "input": "to noon"}]}]) as provider:
        client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY, **STRICT)
        given = [ADDED_TOOLS | {"tools": tools}, {"role": "user", "content": "Go."}]
        (call,) = list(client.responses.create(model=provider.model, input=given, stream=True))[-1].response.output
    assert (call.type, call.namespace, call.name, call.input) == ("custom_tool_call", "clock", "set", "to noon")


ADDED_TOOLS = {"type": "additional_tools", "role": "developer", "tools": []}
SPACE = {"type": "namespace", "name": "clock", "description": "", "tools": []}
MARKED = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("kind", "path", "value", "reason"),
    [
        (Anthropic, ("headers", "x-api-key"), None, "x-api-key"),
        (Anthropic, ("headers", "anthropic-version"), None, "anthropic-version"),
        (Anthropic, ("body", "max_tokens"), None, "max_tokens"),
        (Anthropic, ("body", "temperature"), 0, "temperature"),
        (Anthropic, ("body", "system"), [MARKED] * 3, "Found 5"),
        (Anthropic, ("body", "system"), "Another prompt.", "signature"),
        (Anthropic, ("body", "messages", 1, "content", 0, "thinking"), "Altered.", "signature"),
        (Anthropic, ("body", "messages", 1, "content", 0, "signature"), "altered", "signature"),
        (Anthropic, ("body", "messages", 1, "content", 2, "text"), " ", "non-whitespace"),
        (Anthropic, ("body", "messages", 2, "content", 1), None, "without `tool_result`"),
        (Anthropic, ("body", "messages", 1), None, "unexpected `tool_use_id`"),
        (Anthropic, ("headers", "anthropic-beta"), "made-up-2026-01-01", "anthropic-beta"),
        (Anthropic, ("body", "context_management"), {"edits": []}, "context_management"),
        (Anthropic, ("body", "messages", 0, "role"), "system", "top-level 'system'"),
        (Anthropic, ("body", "messages", 0, "output_config"), {}, "not permitted"),
        (OpenAi, ("headers", "authorization"), None, "API key"),
        (OpenAi, ("body", "max_tokens"), 10, "max_tokens"),
        (OpenAi, ("body", "thinking"), {}, "thinking"),
        (OpenAi, ("body", "tools", 0, "function", "name"), "a.b", "pattern"),
        (OpenAi, ("body", "messages", 2, "reasoning_content"), "", "reasoning_content"),
        (OpenAi, ("body", "messages", 2), None, "must answer"),
        (OpenAi, ("body", "messages", 4), None, "followed by tool messages"),
        (Responses, ("body", "reasoning_effort"), "high", "reasoning_effort"),
        (Responses, ("body", "input", 1, "encrypted_content"), "unfinished", "could not be verified"),
        (Responses, ("body", "input", 6), None, "No tool output"),
        (Responses, ("body", "input", 6, "type"), "custom_tool_call_output", "No tool call found"),
        (Responses, ("body", "input", 0, "id"), "fc_1", "begins with msg"),
        (Responses, ("body", "input", 0), ADDED_TOOLS | {"role": "user"}, "developer"),
        (Responses, ("body", "input", 0), ADDED_TOOLS | {"tools": [SPACE | {"tools": [SPACE]}]}, "not allowed here"),
        (Gemini, ("body", "messages", 2, "tool_calls", 0, "extra_content"), None, "missing a thought_signature"),
        (Gemini, ("body", "model"), Gemini.models[1], "Corrupted"),
        (OpenRouter, ("body", "messages", 2, "reasoning_details", 0, "text"), "Two com", "signature"),
        (OpenRouter, ("body", "messages", 0, "content"), "Another prompt.", "signature"),
        (Mistral, ("body", "messages", 2, "index"), 0, "not permitted"),
        (DeepSeek, ("body", "messages", 0, "role"), "developer", "developer"),
        (DeepSeek, ("body", "messages", 2, "reasoning_content"), None, "must be passed back"),
    ],
)
def test_a_good_request_is_refused_after_one_change(kind, path, value, reason):
    """A value of None removes what is at the path."""
    with kind([CALLING, "Done.", "unreached"]) as provider:
        converse(provider)
        good = provider.requests[-1]
        place = request = deepcopy({"headers": good.headers, "body": good.body})
        del request["headers"]["content-length"]
        for step in path[:-1]:
            place = place[step]
        if value is None:
            del place[path[-1]]
        else:
            place[path[-1]] = value
        url = provider.url + good.path
        response = httpx.post(url, headers=request["headers"], json=request["body"], trust_env=False)
    assert response.is_client_error
    assert reason in response.text
