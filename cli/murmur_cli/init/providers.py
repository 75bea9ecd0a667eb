"""The model providers that `mur init` knows, and what it writes for each."""

from dataclasses import dataclass
from typing import Literal

ProviderName = Literal["anthropic", "openai", "deepseek", "gemini", "openrouter", "ollama", "vllm", "llama.cpp"]

# Thinking counts towards the limit, and a long file must fit beside it. Each hosted provider's usual model takes this.
_HOSTED_TOKENS = 64_000
# Another model of theirs may take less, and would refuse every request.
_OTHER_MODEL_TOKENS = 32_000
# vLLM refuses a request whose prompt and limit do not fit the context together, and a local context is small.
_LOCAL_TOKENS = 8192


@dataclass(frozen=True)
class Provider:
    """The defaults for one model provider. `key` names the variable of its API key, which a local server lacks."""

    driver: str
    endpoint: str
    model: str
    key: str | None = None

    def max_tokens(self, model: str) -> int:
        """A limit for one reply of this model."""
        if not self.key:
            return _LOCAL_TOKENS
        return _HOSTED_TOKENS if model == self.model else _OTHER_MODEL_TOKENS

    def request_fields(self, model: str) -> dict[str, object]:
        """What each request needs beside the driver's own fields. OpenRouter caches Claude's prompts only if asked."""
        is_routed_claude = self is PROVIDERS["openrouter"] and model.startswith("anthropic/")
        return {"cache_control": {"type": "ephemeral"}} if is_routed_claude else {}


PROVIDERS: dict[ProviderName, Provider] = {
    "anthropic": Provider("anthropic", "https://api.anthropic.com", "claude-sonnet-5-6", "ANTHROPIC_API_KEY"),
    "openai": Provider("openai", "https://api.openai.com", "gpt-6.2-sol", "OPENAI_API_KEY"),
    "deepseek": Provider("deepseek", "https://api.deepseek.com", "deepseek-flash", "DEEPSEEK_API_KEY"),
    "gemini": Provider(
        "openai", "https://generativelanguage.googleapis.com/v1beta/openai", "gemini-3.8-flash", "GEMINI_API_KEY"
    ),
    "openrouter": Provider(
        "openai", "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.6", "OPENROUTER_API_KEY"
    ),
    "ollama": Provider("openai", "http://localhost:11434/v1", "qwen3"),
    "vllm": Provider("openai", "http://localhost:8000/v1", "Qwen/Qwen3-8B"),
    "llama.cpp": Provider("openai", "http://localhost:8080/v1", "default"),
}
