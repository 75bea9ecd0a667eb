"""The command that starts a sandbox, and the runtime's source, which follows it over the channel."""

from functools import cache
from pathlib import Path

from murmur_sandbox import protocol

# Each after those that it imports.
MODULES = (
    "protocol",
    "loop",
    "channel",
    "privileges",
    "cgroup",
    "capture",
    "spawn",
    "commands",
    "relay",
    "nameserver",
    "runtime",
)


def _source(module: str) -> str:
    return Path(protocol.__file__).with_name(f"{module}.py").read_text(encoding="utf-8")


def program_command(module: str) -> list[str]:
    """Isolated, and without `site`, so that nothing in the workdir or the environment is imported."""
    return ["python3", "-I", "-S", "-c", _source(module)]


@cache
def runtime_bundle() -> bytes:
    fields = ["murmur_sandbox", ""]
    for module in MODULES:
        fields += [f"murmur_sandbox.{module}", _source(module)]
    bundle = "\0".join(fields).encode()
    return b"%08d%s" % (len(bundle), bundle)
