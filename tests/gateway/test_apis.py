"""The three model APIs through the gateway, with their makers' own SDKs as the agent."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.project import bash
from tests.support.providers import KEY, Answer, Anthropic, OpenAi, Responses


def sdk_capsule(provider, api):
    """The SDKs are those of the tests' own environment, and so is the Python that runs them."""
    places = {sysconfig.get_path("purelib"): "/sdk", str(Path(__file__).parent): "/agent"}
    places |= {} if sys.base_prefix.startswith("/usr") else {sys.base_prefix: sys.base_prefix}
    mounts = [{"source": source, "target": target} for source, target in places.items()]
    return provider.manifest(
        agent={"command": [os.path.realpath(sys.executable), "/agent/sdk_agent.py", api]},
        inference={"api_key": "${MODEL_KEY}"},
        sandbox={"image": "host", "mounts": mounts, "env": {"PYTHONPATH": "/sdk"}},
    )


def served(usage):
    given = sum(count for name, count in usage.items() if name.endswith(("input_tokens", "prompt_tokens")))
    return given, usage.get("output_tokens", usage.get("completion_tokens"))


@pytest.mark.parametrize(
    ("kind", "api", "model"),
    [
        (Anthropic, "messages_api", "claude-sonnet-5"),
        (OpenAi, "chat_api", "gpt-4.1"),
        (Responses, "responses_api", "gpt-5"),
    ],
)
def test_an_agents_turns_are_recorded_and_replayed(project, kind, api, model):
    with kind([Answer("I will look.", **bash("echo $((6 * 7))")), "It is 42."], models=[model]) as provider:
        project.write("murmur.yaml", sdk_capsule(provider, api))
        session = project.run(env={"MODEL_KEY": KEY})
    assert (provider.refusals, session.result) == ([], "It is 42.")
    first, second = session.events("inference")
    tokens = [(turn["input_tokens"], turn["output_tokens"]) for turn in (first, second)]
    assert tokens == list(map(served, provider.usages))
    assert (first["model"], first["calls"], second["decision"]) == (model, ["bash: echo $((6 * 7))"], "end_turn")
    assert (second["shared_messages"], len(second["new_message_shas"])) == (1, 2)
    assert (session.folder / "blobs" / first["system_sha"]).read_text() == "Be brief."
    call = session.event("tool_call")
    assert (call["parent_id"], call["output"], call["reported"]) == (first["event_id"], "42", True)
    assert session.event("shell")["command"].endswith(api)

    done = project.mur("run", "--replay", "@1", "--strict")
    assert (done.returncode, "0 of 1 tool results differ" in done.stderr) == (0, True), done.stderr
    replayed = project.sessions()[-1]
    assert replayed.result == "It is 42."
    assert [(turn["input_tokens"], turn["output_tokens"]) for turn in replayed.events("inference")] == tokens
