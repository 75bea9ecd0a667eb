"""The real agents as A2A servers: by themselves, under `mur serve`, and in a rig."""

import json

import pytest

from tests.a2a.capsules import SLEEPS, Running, answer_of
from tests.integrations.agents.real import CLAUDE, CODEX, manifest, recorded_tokens
from tests.rig.rigs import case, rig_test, sessions_of
from tests.serve.served import files_of
from tests.support.providers import KEY, Answer

pytestmark = pytest.mark.integration
each_preset = pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=repr)


@each_preset
def test_a_threaded_task_resumes_the_agents_own_conversation(project, agent):
    replies = [agent.run("echo $((6 * 7)) apples"), *map(agent.answer, ["Counted.", "Who are you?", "Forty-two."])]
    with agent.api(replies) as provider:
        threaded = {"lifecycle": {"conversation": "threaded"}}
        project.write("murmur.yaml", manifest(provider, agent.install(project), SLEEPS, threaded))
        capsule = Running(*project.start_session())
        first = capsule.send("Count.", blocking=True)
        capsule.send("I am new here.", blocking=True)
        second = capsule.send("How many?", blocking=True, contextId=first["contextId"])
        capsule.stop()

    assert (provider.refusals, answer_of(second)) == ([], "Forty-two.")
    strangers, resumed = (json.dumps(request.body) for request in provider.requests[2:])
    assert "42 apples" in resumed  # a tool's result is in the agent's own record, and not in ours
    assert "I am new here." not in resumed
    assert "42 apples" not in strangers
    assert len(capsule.session.events("tool_call")) == 1

    replayed = project.mur("run", "--replay", capsule.session.id, "--strict")
    assert replayed.returncode == 0, replayed.stderr
    assert recorded_tokens(project.sessions()[-1]) == recorded_tokens(capsule.session)


@each_preset
def test_mur_serve_gives_a_warm_agent_a_task_and_returns_its_files(project, server, agent):
    with agent.api([agent.run("echo 42 >out/sum.txt"), agent.answer("See the file.")]) as provider:
        project.write("murmur.yaml", manifest(provider, agent.install(project)))
        served = server("--warm", 1)
        task = served.caller().send("Add.", blocking=True)

    assert (answer_of(task), files_of(task)) == ("See the file.", {"sum.txt": b"42\n"})
    assert recorded_tokens(served.session_of(task)) == list(map(agent.served, provider.usages))


def write_rig(project, anthropic, openai):
    for name, agent, provider in (("lead", CLAUDE, anthropic), ("worker", CODEX, openai)):
        keyed = {"inference": {"api_key": "${MODEL_KEY}"}}
        project.write(f"{name}/murmur.yaml", manifest(provider, agent.install(project), keyed))
    members = {"lead": {"manifest": "lead/murmur.yaml", "calls": ["worker"]}, "worker": "worker/murmur.yaml"}
    tools = {"lead": ["mcp__mur__send_message"], "worker": ["exec"]}
    expected = {"answer": "Codex says 5050.", "calls": ["lead -> worker"], "tools": tools, "denials": []}
    project.write("rig.yaml", {"members": members, "cases": [case("the sum", "Add 1 to 100.", **expected)]})


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_claude_delegates_to_codex_and_the_case_then_passes_offline(project):
    call = {"name": "mcp__mur__send_message", "input": {"peer": "worker", "text": "Sum 1 to 100."}}
    with (
        CLAUDE.api([Answer(tool_calls=[call]), CLAUDE.answer("Codex says 5050.")]) as anthropic,
        CODEX.api([CODEX.run("echo $((100 * 101 / 2))"), CODEX.answer("It is 5050.")]) as openai,
    ):
        write_rig(project, anthropic, openai)
        rig_test(project, "--record", env={"MODEL_KEY": KEY})

    assert anthropic.refusals == openai.refusals == []
    assert call["name"] in [tool["name"] for tool in anthropic.requests[0].body["tools"]]
    assert "Sum 1 to 100." in json.dumps(openai.requests[0].body)

    assert "PASS" in rig_test(project).stdout  # with no key, and no stand-in
    (_, lead), (_, worker) = sessions_of(project, "lead"), sessions_of(project, "worker")
    assert "It is 5050." in lead.outputs[0]
    assert "5050" in worker.outputs[0]


def test_a_recording_is_not_kept_if_the_provider_refuses_the_key(project):
    with CLAUDE.api() as anthropic, CODEX.api() as openai:
        write_rig(project, anthropic, openai)
        done = rig_test(project, "--record", status=1, env={"MODEL_KEY": "sk-test/the-wrong-one"})

    assert "nothing was recorded, since the model of lead failed" in done.stdout + done.stderr
    assert not list(project.folder.glob("rig.recordings/*"))


def test_codex_calls_a_peer_from_its_script(project):
    source = 'text(await tools.mcp__mur__send_message({peer: "clock", text: "What time is it?"}))'
    with CODEX.api([CODEX.script(source), CODEX.answer("Noon.")]) as provider:
        project.write("murmur.yaml", manifest(provider, CODEX.install(project)))
        members = {"lead": {"manifest": "murmur.yaml", "calls": ["clock"]}, "clock": {"stub": "It is noon."}}
        project.write("rig.yaml", {"members": members, "cases": [case(answer="Noon.", calls=["lead -> clock"])]})
        rig_test(project)

    assert "send_message" in json.dumps(provider.requests[0].body)  # the model is told of it
    assert "It is noon." in json.dumps(provider.requests[1].body)
