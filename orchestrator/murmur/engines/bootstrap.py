"""The command that starts a sandbox, and the runtime's code, which follows it over the channel."""

import marshal
import shlex
from collections.abc import Sequence
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from murmur.engines.contract import Spec
from murmur_sandbox import protocol

PYTHON_VOLUME = "/.murmur-python"  # where an engine mounts a Python, for a spec that asks for one
STORAGE_VOLUME = "/.murmur-storage"  # where a keeper has a sandbox's storage
_COPY = f"{PYTHON_VOLUME}/copy"
_IMAGE_PYTHON = ("python3",)
_MOUNTED_PYTHON = (f"{_COPY}/ld.so", "--library-path", f"{_COPY}/lib", f"{_COPY}/bin/python3")
_CHOICE = f'test -d {_COPY} && exec {shlex.join(_MOUNTED_PYTHON)} "$@"; exec python3 "$@"'
_EITHER_PYTHON = ("sh", "-c", _CHOICE, "sh")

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
    "users",
    "spawn",
    "commands",
    "relay",
    "nameserver",
    "runtime",
)


def _path(module: str) -> Path:
    return Path(protocol.__file__).parent / f"{module}.py"


@cache
def _source(module: str) -> str:
    return _path(module).read_text(encoding="utf-8")


def _bytecode(module: str) -> bytes:
    return marshal.dumps(SourceFileLoader(module, str(_path(module))).get_code(module))


def program_command(module: str, spec: Spec | None = None) -> list[str]:
    """The command line that runs a module of `murmur_sandbox` in a sandbox, from its source.

    With no `spec` it suits any sandbox that has a shell, as one must in which git is to run it.
    """
    if not spec:
        return _command(_EITHER_PYTHON, module)
    return _command(_MOUNTED_PYTHON if spec.mounts_python else _IMAGE_PYTHON, module)


def keeper_command(spec: Spec | None = None) -> list[str]:
    """The command line of a keeper, which then waits for `keeper_bundle`. With no `spec` it uses its image's Python."""
    return [*_command(_MOUNTED_PYTHON if spec and spec.mounts_python else _IMAGE_PYTHON, "boot"), STORAGE_VOLUME]


def copy_python_command() -> list[str]:
    """The command line that fills PYTHON_VOLUME, in a container whose image has a Python."""
    return [*_command(_IMAGE_PYTHON, "programs/copy_python"), _COPY]


def _command(python: Sequence[str], module: str) -> list[str]:
    """Python runs isolated and without `site`, so that nothing in the workdir or the environment is imported."""
    return [*python, "-I", "-S", "-c", _source(module)]


@cache
def runtime_bundle() -> bytes:
    """The runtime's code, as it is sent over the channel."""
    return _bundle(MODULES)


@cache
def keeper_bundle() -> bytes:
    return _bundle(("programs/files", "programs/tree", "programs/storage"))


def _bundle(paths: Sequence[str]) -> bytes:
    """Each module goes as source and as bytecode. With the host's version of Python, it then need not be compiled."""
    files = {"murmur_sandbox": "__init__"} | {f"murmur_sandbox.{path.replace('/', '.')}": path for path in paths}
    modules = [(name, _source(file), _bytecode(file)) for name, file in files.items()]
    bundle = marshal.dumps((MAGIC_NUMBER, modules), protocol.MARSHAL_VERSION)
    return b"%08d%s" % (len(bundle), bundle)
