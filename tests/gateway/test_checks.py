"""What would have a provider fetch or run something for the agent, in each form that the providers take."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murmur.agent.gateway.checks import parse_body, remove_hosted
from murmur.agent.gateway.formats.anthropic import AnthropicFormat
from murmur.agent.gateway.formats.chat import ChatFormat
from murmur.agent.gateway.formats.responses import ResponsesFormat
from murmur.agent.gateway.reading import RequestReader
from murmur.agent.gateway.refusals import RefusedError
from murmur.secrets import Secrets

URL = "https://unlisted.test/x"
OWN = {"type": "function", "name": "f", "parameters": {"properties": {"url": {"type": "string"}, "tools": []}}}


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    "tool",
    [
        *({"type": kind} for kind in ("web_search_20250305", "web_fetch_20260209", "code_execution_20250825")),
        *(
            {"type": kind}
            for kind in ("web_search", "file_search", "code_interpreter", "image_generation", "of_next_year")
        ),
        {"type": "mcp", "server_url": URL},
        {"type": "mcp_toolset", "mcp_server_name": "a"},
        {"type": "shell", "environment": {"type": "container_auto"}},
        {"google_search": {}},
    ],
)
@pytest.mark.parametrize(
    "place",
    [
        lambda tools: {"tools": tools},
        lambda tools: {"input": [{"type": "additional_tools", "tools": tools}]},
        lambda tools: {"tools": [{"type": "namespace", "name": "n", "tools": tools}]},
        lambda tools: {"extra_body": {"google": {"tools": tools}}},
    ],
)
def test_a_hosted_or_unknown_tool_is_removed_wherever_it_is_listed(tool, place):
    body = place([OWN, tool])
    assert (len(remove_hosted(body, None)), body) == (1, place([OWN]))


@pytest.mark.parametrize(
    "field",
    [{"mcp_servers": [{"url": URL}]}, {"web_search_options": {}}, {"plugins": [{"id": "web"}]}, {"container": "c"}],
)
def test_a_field_that_switches_one_on_is_removed(field):
    body = {"model": "m"} | field
    assert (remove_hosted(body, None), body) == (list(field), {"model": "m"})


@pytest.mark.parametrize(
    "body",
    [
        said({"type": "image", "source": {"type": "url", "url": URL}}),
        said({"type": "tool_result", "content": [{"type": "document", "source": {"type": "url", "url": URL}}]}),
        said({"type": "image_url", "image_url": {"url": URL}}),
        said({"type": "image_url", "image_url": URL}),
        said({"type": "file", "file": {"file_data": URL}}),
        said({"type": "tool_addition", "tool": {"type": "web_fetch_20260209"}}),
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_url": URL}]}]},
        {"input": [{"type": "function_call_output", "output": [{"type": "input_image", "image_url": URL}]}]},
        {"prompt": {"id": "pmpt_1"}},
        {"model": "gpt-5:online"},
        {"model": "m", "models": ["gpt-4o-search-preview"]},
        {"tools": [{"type": "web_search"}]},
        {"tools": {"type": "web_search"}},
    ],
)
def test_what_cannot_be_removed_is_refused(body):
    with pytest.raises(RefusedError):
        remove_hosted(body, None)


@pytest.mark.parametrize(
    "body",
    [
        {
            "tools": [
                OWN,
                {"name": "f", "input_schema": {}},
                {"type": "bash_20250124"},
                {"type": "custom"},
                {"type": "shell"},
            ]
        },
        said({"type": "tool_use", "name": "WebFetch", "input": {"url": URL, "tools": [1], "type": "mcp"}}),
        said({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}, {"type": "text", "text": URL}),
        said({"type": "file", "file": {"file_data": "data:application/pdf;base64,AA=="}}, {"file_data": "AA=="}),
        {"text": {"format": {"schema": {"tools": ["a"]}}}, "metadata": {"url": URL}, "mcp_servers": []},
        {"model": "sonar"},
    ],
)
def test_the_agents_own_tools_and_data_are_left_alone(body):
    before = copy.deepcopy(body)
    assert (remove_hosted(body, "sonar"), body) == ([], before)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]",
        b'{"a": NaN}',
        "{}".encode("utf-16"),
        b'{"Tools": []}',
        b'{"background": true}',
        b"[" * 9999,
        b'{"a":' * 200 + b"1" + b"}" * 200,
    ],
    ids=range(8),
)
def test_a_body_that_a_provider_might_read_otherwise_is_refused(data):
    with pytest.raises(RefusedError):
        parse_body(data)


NAMES = "type role content text tools messages input system name id call_id output arguments function tool_calls action"
WORDS = "user assistant tool text tool_use tool_result function_call function_call_output custom_tool_call namespace"
values = st.recursive(
    st.none() | st.integers() | st.sampled_from([*WORDS.split(), "additional_tools", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=5),
    max_leaves=20,
)
items = st.lists(st.dictionaries(st.sampled_from(NAMES.split()), values, max_size=6), max_size=3)


@given(
    st.dictionaries(st.sampled_from(["messages", "input", "tools", "system", "instructions", "model"]), values | items)
)
def test_any_request_is_read_or_refused(body):
    for wire in (AnthropicFormat(), ChatFormat(), ResponsesFormat()):
        reader = RequestReader(Secrets())
        first, remembered = reader.read(wire, body), reader.read(wire, body)
        fresh = RequestReader(Secrets()).read(wire, body)
        assert len({tuple(message.id for message in each.messages) for each in (first, remembered, fresh)}) == 1
    try:
        remove_hosted(body, None)
    except RefusedError:
        return
    assert remove_hosted(body, None) == []
