"""Chooses the API that a driver speaks, from its name, endpoint and model."""

import re
from urllib.parse import urlsplit

from murmur.drivers.anthropic import AnthropicApi
from murmur.drivers.api import Api
from murmur.drivers.openai import DeepSeekApi, OpenAiApi
from murmur.drivers.responses import ResponsesApi
from murmur.manifest.model import ModelSettings

# From GPT-5.4 on, Chat Completions refuses a request that has both tools and reasoning.
_NEEDS_RESPONSES = re.compile(r"gpt-(5\.([4-9]|\d\d)|[6-9]|\d\d(?!-turbo))")


def choose_api(driver: str, settings: ModelSettings) -> Api:
    if driver == "murmur-driver-anthropic":
        return AnthropicApi()
    if driver == "murmur-driver-deepseek":
        return DeepSeekApi()
    path = urlsplit(settings.endpoint).path.rstrip("/")
    only_chat = path.endswith(OpenAiApi.route) or "/deployments/" in path
    if path.endswith(ResponsesApi.route) or (_NEEDS_RESPONSES.match(settings.model) and not only_chat):
        return ResponsesApi()
    return OpenAiApi()
