"""The command that starts a sandbox, and the runtime's code, which follows it over the channel."""

import marshal
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from murmur_sandbox import protocol

# The runtime's modules, each after those that it imports.
MODULES = (
    "tuples",
    "protocol",
    "loop",
    "channel",
    "privileges",
    "gvisor",
    "cgroup",
    "capture",
    "spawn",
    "commands",
    "relay",
    "nameserver",
    "runtime",
)


def _path(module: str) -> Path:
    return Path(protocol.__file__).parent / f"{module}.py"


def _source(module: str) -> str:
    return _path(module).read_text(encoding="utf-8")


def _bytecode(module: str) -> bytes:
    return marshal.dumps(SourceFileLoader(module, str(_path(module))).get_code(module))


def program_command(module: str) -> list[str]:
    """The command line that runs a module of `murmur_sandbox` in a sandbox, from its source.

    Python runs isolated and without `site`, so that nothing in the workdir or the environment is imported.
    """
    return ["python3", "-I", "-S", "-c", _source(module)]


@cache
def runtime_bundle() -> bytes:
    """The runtime's code, as it is sent over the channel.

    Each module goes as source and as bytecode. A sandbox with the host's version of Python then need not compile it.
    """
    files = {"murmur_sandbox": "__init__"} | {f"murmur_sandbox.{module}": module for module in MODULES}
    modules = [(name, _source(file), _bytecode(file)) for name, file in files.items()]
    bundle = marshal.dumps((MAGIC_NUMBER, modules), protocol.MARSHAL_VERSION)
    return b"%08d%s" % (len(bundle), bundle)
