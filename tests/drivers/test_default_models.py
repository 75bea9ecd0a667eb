"""The models that `mur init` writes: current by the pinned SDKs, and ready to run.

The SDKs take seconds to import, so they are imported in the tests, and not by each worker that collects this file.
"""

import inspect
from typing import get_args
from urllib.parse import urlsplit

import pytest
import yaml

from murmur_cli.init.providers import PROVIDERS
from tests.support.project import bash
from tests.support.providers import KEY, Answer, Anthropic, DeepSeek, Gemini, OpenRouter, Responses


def written(project, *arguments):
    assert project.mur("init", *arguments).returncode == 0
    return yaml.safe_load((project.folder / "murmur.yaml").read_text())["inference"]


def test_openais_sdk_lists_the_model_and_has_no_date_for_its_end(project):
    from openai.types.shared import chat_model

    _, heading, deprecated = inspect.getsource(chat_model).partition("Deprecated values:")
    assert heading
    current = [name for name in get_args(chat_model.ChatModel) if f'"{name}"' not in deprecated]
    assert "gpt-5" not in current
    assert written(project, "--provider", "openai")["model"] in current


@pytest.mark.parametrize("provider", ["anthropic", "openrouter"])
def test_anthropics_sdk_lists_the_model_and_has_no_date_for_its_end(project, provider):
    from anthropic._data.deprecated_models import DEPRECATED_MODELS
    from anthropic.types import Model

    model = written(project, "--provider", provider)["model"].removeprefix("anthropic/").replace(".", "-")
    assert model in set(get_args(get_args(Model)[0])) - set(DEPRECATED_MODELS)


@pytest.mark.parametrize(
    ("name", "kind"),
    {
        "anthropic": Anthropic,
        "openai": Responses,
        "deepseek": DeepSeek,
        "gemini": Gemini,
        "openrouter": OpenRouter,
    }.items(),
)
def test_a_new_manifest_runs_a_task_with_room_to_think(project, name, kind):
    usual = PROVIDERS[name]
    with kind([Answer(reasoning="Hm.", **bash("true")), "Done."]) as provider:
        written(project, "--provider", name, "--endpoint", provider.url + urlsplit(usual.endpoint).path)
        assert project.run(env={usual.key: KEY}).result.strip() == "Done."
    body = provider.requests[0].body
    assert (provider.refusals, body.get("max_tokens") or body["max_output_tokens"]) == ([], 64_000)
    assert ("cache_control" in body) == (kind is OpenRouter)


@pytest.mark.parametrize(("provider", "limit"), [("openrouter", 32_000), ("vllm", 8192)])
def test_an_unknown_or_local_model_gets_a_smaller_limit(project, provider, limit):
    inference = written(project, "--provider", provider, "--model", "qwen/other")
    assert (inference["max_tokens"], inference["driver"]) == (limit, {"artifact": "murmur-driver-openai"})
