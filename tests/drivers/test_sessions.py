"""`mur run`, with a real container, against each provider's strict server."""

import pytest

from tests.support.project import bash
from tests.support.providers import HOSTED, KEY, Answer, Anthropic, DeepSeek, Failure, OpenAi, Raw, Responses

MANIFEST = """\
name: ping-capsule
version: "0.1.0"

artifacts:
  - name: {provider.driver}
    version: "1.0.0"
    runtime: driver

capabilities:
  network:
    allow:
      - {provider.url}
  shell:
    allow: [bash]

inference:
  transport: http
  endpoint: {provider.url}
  model: {provider.model}
  api_key: ${{{variable}}}
  driver:
    artifact: {provider.driver}

observability:
  otel_endpoint: {collector}
"""


def files_holding(project, text):
    files = [path for path in project.folder.parent.rglob("*") if path.is_file()]
    return [path for path in files if text.encode() in path.read_bytes()]


def provider_counts(usage):
    """Whole input, output, and input read from the cache."""
    if "input_tokens_details" in usage:
        return usage["input_tokens"], usage["output_tokens"], usage["input_tokens_details"]["cached_tokens"]
    if "input_tokens" in usage:
        read = usage["cache_read_input_tokens"]
        return usage["input_tokens"] + usage["cache_creation_input_tokens"] + read, usage["output_tokens"], read
    read = usage.get("prompt_tokens_details", {}).get("cached_tokens", usage.get("prompt_cache_hit_tokens"))
    return usage["prompt_tokens"], usage["completion_tokens"], read


@pytest.mark.parametrize(
    ("kind", "model", "variable"),
    [
        (Anthropic, "claude-sonnet-5", "ANTHROPIC_API_KEY"),
        (OpenAi, "o3-mini-high", "OPENAI_API_KEY"),
        (Responses, "gpt-6-astra", "OPENAI_API_KEY"),
        (DeepSeek, "deepseek-r1", "DEEPSEEK_API_KEY"),
    ],
)
def test_a_task_with_tool_calls_completes_and_the_trace_has_the_providers_counts(project, kind, model, variable):
    replies = [
        Answer("I will write it, then read it.", reasoning="Two steps.", **bash("echo 'café 42' > n", "cat n")),
        bash("ls absent"),
        Answer("It says 42.", reasoning=""),
    ]
    project.write("task.md", "Write a number, and read it back.\n" + "Take care. " * 500)
    with kind(replies, models=[model]) as provider, OpenAi() as collector:
        project.write("murmur.yaml", MANIFEST.format(provider=provider, variable=variable, collector=collector.url))
        done = project.mur("run", "--task", "task.md", env={variable: KEY})

    assert (done.returncode, provider.refusals) == (0, []), done.stderr
    (session,) = project.sessions()
    assert done.stdout.splitlines()[1:] == [f"session: {session.id}", "status:  ok"]
    assert session.result.strip() == "It says 42."
    assert session.exit_codes == [0, 0, 2]
    assert "Stdout:\\ncafé 42" in str(provider.requests[1].body)

    turns = session.events("inference")
    counted = [(turn["input_tokens_actual"], turn["output_tokens_actual"], turn["cached_tokens"]) for turn in turns]
    assert counted == list(map(provider_counts, provider.usages))
    assert [turn["cached_tokens"] > 1000 for turn in turns] == [False, True, True]
    details = [usage.get("input_tokens_details", usage) for usage in provider.usages]
    written = [each.get("cache_creation_input_tokens", each.get("cache_write_tokens")) for each in details]
    assert [turn.get("cache_write_tokens") for turn in turns] == written
    assert session.event("session_end")["total_input_tokens"] == sum(whole for whole, _, _ in counted)
    assert files_holding(project, KEY) == []


@pytest.mark.parametrize("kind", [Anthropic, DeepSeek])
def test_a_key_that_the_provider_echoes_reaches_no_record_no_terminal_and_no_sandbox(project, kind):
    replies = [
        Failure(500, f"bad key {KEY}", headers={"retry-after": "0"}),
        Answer(f"Your key is {KEY}.", **bash(f"echo '{KEY}' > kept", "rev kept")),
        Failure(400, f"rejected {KEY}", midway=True),
    ]
    with kind(replies) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"api_key": "${MODEL_KEY}"}))
        done = project.mur("run", "-v", "--task", "Go.", env={"MODEL_KEY": KEY})

    (session,) = project.sessions()
    assert (session.folder / "kept").read_text() == "[redacted]\n"
    assert "rejected [redacted]" in done.stderr
    assert KEY not in done.stdout + done.stderr
    assert files_holding(project, KEY) == []


@pytest.mark.parametrize("kind", HOSTED)
def test_a_wrong_key_is_one_clear_error_and_a_closed_trace(project, kind):
    wrong = "sk-wrong-0123456789"
    with kind(["unreached"]) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"api_key": "${MODEL_KEY}"}))
        done = project.mur("run", "--task", "Go.", env={"MODEL_KEY": wrong})

    assert (done.returncode, done.stdout.splitlines()[-1], len(provider.requests)) == (1, "status:  failed", 1)
    error, hint = done.stderr.splitlines()
    assert error.startswith(f"error[E-RUN-007]: {provider.url.removeprefix('http://')} answered 401: ")
    assert hint == "  hint: check the key that inference.api_key gives"
    (session,) = project.sessions()
    assert session.event("session_end")["exit_status"] == "failed"
    assert wrong not in done.stderr
    assert files_holding(project, wrong) == []


def test_an_unknown_model_is_an_error_that_lists_the_offered_ones(project):
    with DeepSeek() as provider:
        project.write("murmur.yaml", provider.manifest(inference={"model": "deepseek-r1"}))
        done = project.mur("run", "--task", "Go.")
    assert done.returncode == 1
    assert "set inference.model to one that it offers: deepseek-flash, deepseek-v4-pro" in done.stderr


def test_a_call_cut_off_at_the_token_limit_is_not_run_and_a_cut_off_answer_fails_the_task(project):
    cut_call = Answer(tool_calls=[{"name": "bash", "input": '{"command": "touch made'}], stop="max_tokens")
    with Anthropic([cut_call, Answer("The first half", stop="max_tokens")]) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"max_tokens": 50}))
        session = project.run(status=1)
    assert provider.requests[0].body["max_tokens"] == 50
    assert session.events("shell") == []
    assert "send less at a time" in session.outputs[0]
    assert "cut off at the token limit" in session.result


def test_a_cut_call_whose_json_looks_whole_is_not_run_and_nor_is_it_in_a_replay(project):
    with OpenAi([Answer(stop="length", **bash("echo whole", "echo cut")), "Done."]) as provider:
        project.write("murmur.yaml", provider.manifest())
        session = project.run()
    assert [event["command"] for event in session.events("shell")] == ["echo whole"]
    assert "cut off" in session.outputs[1]
    assert project.mur("run", "--replay", session.id).returncode == 0


def test_the_trace_estimates_tokens_when_the_server_counts_none(project):
    chunk = b'data: {"choices":[{"delta":{"content":"Hi."},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
    with OpenAi([Raw([chunk])]) as provider:
        project.write("murmur.yaml", provider.manifest())
        turn = project.run().event("inference")
    assert turn["input_tokens"] > turn["output_tokens"] > 0
    assert not {"input_tokens_actual", "output_tokens_actual", "cached_tokens"} & set(turn)


def test_driver_config_adds_and_removes_request_fields(project):
    with DeepSeek(["Hi."]) as provider:
        manifest = provider.manifest()
        manifest["artifacts"][0]["config"] = {"temperature": 1, "top_p": 0.5}
        manifest["inference"]["driver"]["config"] = {"temperature": 0, "stream_options": None}
        project.write("murmur.yaml", manifest)
        project.run()
    body = provider.requests[0].body
    assert (body["temperature"], body["top_p"], "stream_options" in body) == (0, 0.5, False)


@pytest.mark.parametrize(
    ("inference", "words"),
    [
        ({"driver": {"config": {"stream": False}}}, "inference.driver.config.stream: is set by the driver"),
        ({"driver": {"config": {"model": "other"}}}, "use inference.model"),
        ({"endpoint": "http://models.example"}, "unencrypted"),
        ({"endpoint": "localhost:11434"}, "is not an http or https URL"),
        ({"endpoint": "https://me:secret@models.example"}, "holds credentials"),
        ({"api_key": "$MODEL_KEY"}, "write ${MODEL_KEY}"),
        ({"api_key": "sk-one two"}, "holds a space"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_any_request(project, inference, words):
    with OpenAi() as provider:
        project.write("murmur.yaml", provider.manifest(inference=inference))
        done = project.mur("validate")
    assert done.returncode == 1
    assert "error[E-MAN-003]: " in done.stderr
    assert words in done.stderr


def test_a_refused_field_in_the_artifacts_config_is_placed_there(project):
    with OpenAi() as provider:
        manifest = provider.manifest()
    manifest["artifacts"][0]["config"] = {"tools": []}
    project.write("murmur.yaml", manifest)
    assert "murmur.yaml:8: artifacts[0].config.tools: is set by the driver" in project.mur("validate").stderr
