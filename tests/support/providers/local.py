"""Servers that people run themselves. They speak OpenAI's API, each in its own way, and need no key."""

from tests.support.providers.openai import OpenAi
from tests.support.providers.server import require


class _Local(OpenAi):
    roles = ("system", "user", "assistant", "tool")  # what most chat templates know

    def __init__(self, replies=(), *, key=None, **options):
        super().__init__(replies, key=key, **options)


class Ollama(_Local):
    models = ("qwen3:8b", "llama3.2:latest")
    reasoning_field = "reasoning"

    def check_model(self, body):
        known = {body["model"], f"{body['model']}:latest"} & set(self.models)
        require(known, f"model '{body['model']}' not found", 404)

    def call_pieces(self, call):
        return [call]

    def cache_counts(self, cached, fresh):
        return {}


class Vllm(_Local):
    models = ("Qwen/Qwen3-8B",)
    reasoning_field = "reasoning"

    def cache_counts(self, cached, fresh):
        return {"prompt_tokens_details": None}

    def error(self, failure):
        kind = {400: "BadRequestError", 404: "NotFoundError"}.get(failure.status, "InternalServerError")
        return {"error": {"message": failure.message, "type": kind, "param": None, "code": failure.status}}


class LlamaCpp(_Local):
    models = ("model.gguf",)
    prefixes = ("", "/v1")
    reasoning_field = "reasoning_content"
    shortest_cached_tokens = cache_step_tokens = 1

    def check_model(self, body):
        """It has one model, which answers to any name."""

    def error(self, failure):
        return {"error": {"code": failure.status, "message": failure.message, "type": failure.kind or "server_error"}}
