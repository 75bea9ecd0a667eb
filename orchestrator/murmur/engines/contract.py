"""What an engine must do: start this spec, give me its channel, and tell me how it ended."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from murmur.errors import MurError
from murmur.network.streams import Dial

HOST_IMAGE = "host"
SESSION_LABEL = "murmur.session"
MAX_DIAGNOSTIC_BYTES = 4096  # of the runtime's own stderr: enough for a traceback


def no_python(image: str) -> MurError:
    hint = (
        "add `RUN apt-get update && apt-get install -y --no-install-recommends python3` to its Dockerfile "
        "(on Alpine, `RUN apk add --no-cache python3`)"
    )
    return MurError("E-ENG-002", f"the image {image} has no python3, which the runtime needs", hint)


@dataclass(frozen=True)
class Bind:
    """A file or folder of the host."""

    target: PurePosixPath
    source: Path
    writable: bool = False


@dataclass(frozen=True)
class Blank:
    """An empty, read-only folder. Other mounts may lie below it."""

    target: PurePosixPath


@dataclass(frozen=True)
class Content:
    """A read-only file that holds these bytes."""

    target: PurePosixPath
    data: bytes = b""


Mount = Bind | Blank | Content


@dataclass(frozen=True)
class Build:
    dockerfile: Path
    files: tuple[str, ...]  # the context, from the Dockerfile's folder
    arguments: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    processes: int
    cpu_percent: int
    io_bytes_per_sec: int
    written: frozenset[str] = frozenset()  # the keys of capabilities.resources that the manifest sets
    workdir_bytes: int = 1 << 30  # for an engine whose workdir the host cannot measure


@dataclass(frozen=True)
class Spec:
    """Besides this, every sandbox has no network, no capabilities, a read-only root and a private /tmp."""

    session_id: str
    image: str
    hostname: str
    mounts: tuple[Mount, ...]  # each after those above it
    limits: Limits
    disk: Path  # a path on the device that `io_bytes_per_sec` is for
    runtime: str | None = None


@dataclass(frozen=True)
class ExitInfo:
    exit_code: int | None = None
    oom_killed: bool = False
    diagnostics: str = ""


class Attachment(Protocol):
    """The stdin and stdout of a sandbox's PID 1."""

    @property
    def backlog(self) -> int:
        """The bytes written that the sandbox has not yet taken."""

    async def read(self) -> bytes:
        """Nothing, once the sandbox has ended or the engine is lost."""

    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None: ...

    async def exit_info(self) -> ExitInfo:
        """Why `read` gave nothing. Raises MurError if the engine itself could not start the sandbox."""

    async def stop(self) -> None:
        """Returns when the sandbox and everything in it is gone."""


class Engine(Protocol):
    name: str
    user: tuple[int, int]  # the uid and gid, inside, whose files belong to the host's user
    shares_disk: bool  # if not, a `Bind` below the spec's `disk` is empty, and no other is possible

    async def prepare(self, image: str | Build | None) -> str:
        """Pulls or builds the image if need be, and returns its name. None is the engine's default."""

    async def start(self, spec: Spec, command: list[str]) -> Attachment:
        """If it fails or is cancelled, it leaves nothing behind."""

    async def verify(self, dial: Dial) -> None:
        """Raises MurError if a sandbox that has just started turns out not to be isolated."""

    def close(self) -> None: ...
