"""Real chat models behind llama.cpp's server, which speaks both the OpenAI and the Anthropic API.

To try one by hand: `python -m tests.model.server tiny`, or `tool-calling`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.project import eventually
from tests.support.servers import free_port

KEY = "key-of-the-local-model"
CONTEXT_TOKENS = 4096
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "murmur-tests"


@dataclass(frozen=True)
class Model:
    """A checkpoint on Hugging Face, and how it is converted and served."""

    name: str
    repository: str
    precision: str
    chat_template: Path | None = None  # in place of the checkpoint's own


# It can show that the wire works, though not solve a task.
TINY = Model("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", "F16")
# The smallest of its family that calls tools: the 360M model does not.
TOOL_CALLING = Model(
    "smollm2-1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q8_0", Path(__file__).with_name("tools.jinja")
)


def llama_server():
    program = CACHE / "llama.cpp" / "bin" / "llama-server"
    if not program.exists():
        if not shutil.which("micromamba"):
            raise RuntimeError("install micromamba: these tests use it to get llama.cpp")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", program.parents[1]]
        subprocess.run([*create, "--channel", "conda-forge", "llama.cpp=*=cpu*"], check=True)
    return program


def weights(model):
    kept = CACHE / f"{model.name}.gguf"
    if not kept.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            python, made = Path(scratch, "bin", "python"), Path(scratch, kept.name)
            packages = ["gguf", "huggingface_hub", "ml_dtypes", "safetensors"]
            subprocess.run([sys.executable, "-m", "venv", scratch], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
            convert = [python, Path(__file__).with_name("convert.py")]
            subprocess.run([*convert, model.repository, model.precision, made], check=True)
            made.rename(kept)
    return kept


@contextmanager
def serving(model):
    """Gives the base URL once the model is loaded. The first use downloads the server and the model."""
    command = [llama_server(), "--model", weights(model), "--alias", model.name, "--api-key", KEY, "--jinja"]
    if model.chat_template:
        command += ["--chat-template-file", model.chat_template]
    port = free_port()
    options = {"host": "127.0.0.1", "port": port, "ctx-size": CONTEXT_TOKENS, "parallel": 1, "temp": 0, "threads": 1}
    for name, value in options.items():
        command += [f"--{name}", str(value)]
    url = f"http://127.0.0.1:{port}"

    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as server:

        def is_loaded():
            assert server.poll() is None, Path(log.name).read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/health", trust_env=False).is_success

        try:
            eventually(is_loaded, seconds=120)
            yield url
        finally:
            server.kill()


if __name__ == "__main__":
    chosen = {"tiny": TINY, "tool-calling": TOOL_CALLING}[sys.argv[1] if sys.argv[1:] else "tiny"]
    with serving(chosen) as endpoint:
        input(f"endpoint: {endpoint}\nmodel: {chosen.name}\napi_key: {KEY}\nPress Enter to stop. ")
