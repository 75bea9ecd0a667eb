"""Local servers of the model APIs, which refuse the requests that the real ones refuse.

    with Anthropic([bash("ls"), "Done."]) as provider:
        project.write("murmur.yaml", provider.manifest())
        project.run()
        assert provider.requests[-1].body["messages"] == ...

A reply is what the script driver takes (text, or a map of `text` and `tool_calls`), or an Answer, a Failure or a Raw.
"""

from tests.support.providers.anthropic import Anthropic
from tests.support.providers.compatible import Gemini, Mistral, OpenRouter
from tests.support.providers.local import LlamaCpp, Ollama, Vllm
from tests.support.providers.openai import DeepSeek, OpenAi
from tests.support.providers.replies import Answer, Failure, Raw, sse
from tests.support.providers.responses import Responses
from tests.support.providers.server import KEY

HOSTED = (Anthropic, OpenAi, DeepSeek)

__all__ = [
    "HOSTED", "KEY", "Answer", "Anthropic", "DeepSeek", "Failure", "Gemini", "LlamaCpp", "Mistral", "Ollama", "OpenAi",
    "OpenRouter", "Raw", "Responses", "Vllm", "sse",
]  # fmt: skip
