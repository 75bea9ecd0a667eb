"""How a manifest names an external agent, in our words and in Murmur's."""

import json

import pytest

from tests.gateway.programs import through_gateway
from tests.support.project import eventually
from tests.support.providers import KEY, Anthropic

HEAD = "name: a\nversion: 1\n"
WITH_KEYS = {"ANTHROPIC_API_KEY": "sk-made-up-one", "OPENAI_API_KEY": "sk-made-up-two"}


@pytest.mark.parametrize(
    ("text", "agent"),
    [
        ("agent: claude", "claude"),
        ("agent: {preset: codex, args: [--ephemeral]}\ninference: {budget: {tokens: 9}}", "codex --ephemeral"),
        ("agent: {command: 'aider -m \"{task}\"'}", "aider -m '{task}'"),
        ("inference: {transport: process, command: /usr/local/bin/claude}", "claude"),
        (
            "artifacts: [{name: murmur/driver-codex-cli, version: 0.1.0, runtime: driver}]\n"
            "inference: {transport: process, driver: {artifact: murmur/driver-codex-cli}}",
            "codex",
        ),
    ],
)
def test_a_manifest_names_its_agent(project, text, agent):
    project.write("murmur.yaml", HEAD + text)
    assert project.mur("validate", env=WITH_KEYS).stderr == ""
    assert json.loads(project.mur("run", "--explain-scope", "--json").stdout)["agent"] == [agent]


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("agent: gemini", 1, "'claude' or 'codex'"),
        ("agent: {answer: reply}", 1, "names no agent"),
        ("agent: {command: [bash, -lc, 'aider -m \"{task}\"']}", 1, "would have a shell run the task's text"),
        (
            "agent: claude\ninference: {driver: {artifact: murmur-driver-openai}}",
            1,
            "not for the API that claude speaks",
        ),
        ("agent: {command: [a]}\ninference: {api_key: abc}", 1, "could be for any provider"),
        ("agent: codex\ninference: {driver: {artifact: murmur-driver-deepseek}, api_key: abc}", 1, "needs an endpoint"),
        ("agent: claude", 0, "export ANTHROPIC_API_KEY"),
        ("agent: claude\ninference: {max_tokens: 9}", 0, "inference.max_tokens: has no effect"),
        ("agent: claude\ncapabilities: {shell: {allow: [git]}}", 0, "does not bind an external agent"),
        ("agent: claude\nartifacts: [{name: guard, version: 1, runtime: hook}]", 0, "a launch will be refused"),
        ("inference: {transport: process, command: grok}", 0, "process works for claude and codex"),
    ],
)
def test_what_cannot_work_is_named(project, text, status, words):
    project.write("murmur.yaml", HEAD + text)
    done = project.mur("validate")
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr


def test_built_in_artifacts_may_have_murmurs_scoped_names(project):
    artifacts = [
        {"name": "murmur/driver-script", "version": "1", "runtime": "driver"},
        {"name": "murmur/tool-editor", "version": "1"},
    ]
    project.scripted(artifacts=artifacts, inference={"driver": {"artifact": "murmur/driver-script"}})
    assert "murmur-tool-editor" in project.run().event("session_start")["tools_declared"]


def test_a_flag_may_choose_an_agent_that_cannot_call_the_manifests_model(project):
    assert project.mur("init", "--provider", "anthropic").returncode == 0
    done = project.mur("run", "--agent", "codex", "--task", "Go.", env={"ANTHROPIC_API_KEY": "sk-made-up-one"})
    assert "codex cannot call the manifest's model" in done.stderr
    assert (done.returncode, "export OPENAI_API_KEY" in done.stderr, "warning" in done.stderr) == (1, True, False)


def test_a_program_gets_the_provider_of_the_manifests_preset(project):
    project.write("murmur.yaml", HEAD + f"agent: claude\ninference: {{api_key: {KEY}}}")
    with Anthropic(["Hi."]) as provider:
        shown, _, _ = through_gateway(project, provider, "show(ask().status, OPENAI)")
    assert shown == [[200, None]]


def test_another_sessions_placeholder_is_not_taken_for_a_manifest(project):
    project.start("exec", "--workdir", ".", "--", "sleep", "600")
    eventually((project.folder / "murmur.yaml").is_dir)
    done = project.mur("run", "--agent", "claude", "--explain-scope", "--json")
    assert (done.returncode, "claude begins in an empty folder" in done.stderr) == (0, True), done.stderr
    assert "there is no murmur.yaml here" in project.mur("doctor").stdout
