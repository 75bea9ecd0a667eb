"""A real model answers `mur run`, through llama.cpp's own implementations of the two wire formats."""

import pytest

from tests.model.server import CONTEXT_TOKENS, TINY

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def model():
    return TINY


def test_the_model_answers_and_a_second_run_reads_the_prompt_from_the_cache(project, write_manifest):
    write_manifest()
    for _ in range(2):
        done = project.mur("run", "--task", "What is the capital of France? Answer in one sentence.")
        assert done.returncode == 0, done.stderr
    first, second = project.sessions()
    assert "Paris" in first.result
    before, turn = first.event("inference"), second.event("inference")
    assert turn["input_tokens_actual"] == before["input_tokens_actual"] >= turn["cached_tokens"] > 0
    assert turn["output_tokens_actual"] > 0


def test_an_answer_that_reaches_max_tokens_fails_the_task(project, write_manifest):
    write_manifest(inference={"max_tokens": 3})
    done = project.mur("run", "--task", "Tell me a long story.")
    assert "cut off at the token limit" in done.stderr
    assert project.sessions()[0].event("inference")["output_tokens_actual"] == 3


def test_the_server_accepts_a_request_that_offers_tools(project, write_manifest):
    write_manifest(capabilities={"shell": {"allow": ["bash"]}}, inference={"max_turns": 1})
    project.mur("run", "--task", "What is the capital of France?")
    assert project.sessions()[0].event("inference")["output_tokens_actual"] > 0


def test_a_prompt_beyond_the_context_is_reported_in_the_servers_words(project, write_manifest):
    write_manifest()
    done = project.mur("run", "--task", project.write("task.md", "word " * CONTEXT_TOKENS))
    assert done.returncode == 1
    assert "exceeds the available context size" in done.stderr
    assert "attempts" not in done.stderr


def test_a_wrong_key_is_refused(project, write_manifest):
    write_manifest(inference={"api_key": "not-the-right-key"})
    done = project.mur("run", "--task", "Hello.")
    assert "answered 401: Invalid API Key" in done.stderr
