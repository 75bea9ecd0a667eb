"""The interface of an engine: it starts a `Spec`, provides the channel, and reports how the sandbox exited."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Protocol, runtime_checkable

from murmur.errors import MurError
from murmur.network.streams import Dial

HOST_IMAGE = "host"
SESSION_LABEL = "murmur.session"
MAX_DIAGNOSTIC_BYTES = 4096  # of the runtime's own stderr: enough for a traceback


class NoPythonError(MurError):
    """An image has no Python in which our programs run."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__("E-ENG-002", message, hint)


@dataclass(frozen=True)
class Bind:
    """A mount of a file or folder of the host."""

    target: PurePosixPath
    source: Path
    writable: bool = False


@dataclass(frozen=True)
class Blank:
    """A mount of an empty, read-only folder, which hides what is there. Other mounts may lie below it."""

    target: PurePosixPath


@dataclass(frozen=True)
class Content:
    """A mount of a read-only file that holds the given bytes."""

    target: PurePosixPath
    data: bytes = b""


@dataclass(frozen=True)
class Stored:
    """A mount of a file or folder in the spec's `storage`."""

    target: PurePosixPath
    name: str  # a relative path, with no link in it
    writable: bool = False


Mount = Bind | Blank | Content | Stored


class Storage(Protocol):
    """The files of a sandbox's `Stored` mounts. The engine has a volume for them, and runs a *keeper* on that.

    A keeper is `murmur_sandbox.programs.storage`, in a container of its own.
    """

    async def size(self) -> int:
        """About how many bytes the volume starts with."""

    async def fill(self, keeper: "Attachment") -> None:
        """Sends the files. The sandbox may start only afterwards. Raises MurError."""


@dataclass(frozen=True)
class Build:
    """An image to build from a Dockerfile."""

    dockerfile: Path
    files: tuple[str, ...]  # those to send, from the context's folder
    arguments: tuple[tuple[str, str], ...] = ()
    context: Path | None = None  # by default, the Dockerfile's folder
    target: str | None = None
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # by their ids


@dataclass(frozen=True)
class ImageInfo:
    """An image's name, and its `USER`, `WORKDIR` and `ENTRYPOINT`. Each is None if it is not set, or not known."""

    name: str
    user: str | None = None
    workdir: str | None = None
    entrypoint: list[str] | None = None


@dataclass(frozen=True)
class Limits:
    """The resource limits of a whole sandbox. An engine warns of those that it cannot apply."""

    memory_bytes: int
    processes: int
    cpu_percent: int
    io_bytes_per_sec: int
    written: frozenset[str] = frozenset()  # the keys of capabilities.resources that the manifest sets
    workdir_bytes: int = 1 << 30  # for an engine whose workdir the host cannot measure


@dataclass(frozen=True)
class Spec:
    """Describes a sandbox for an engine to start.

    Whatever it says, a sandbox has no network, no way to gain privileges, and its own `temp_folders`. With no `user`
    it runs as the engine's, with no capabilities and a read-only root. With one, it starts as root with
    ROOT_CAPABILITIES and a writable root, and the runtime gives each command its user.
    """

    session_id: str
    image: str
    hostname: str
    mounts: tuple[Mount, ...]  # a parent folder comes before the mounts inside it
    limits: Limits
    disk: Path  # a path on the device that `io_bytes_per_sec` is for
    runtime: str | None = None
    user: str | None = None
    keeps_image_temp: bool = False  # whether /tmp and /var/tmp stay the image's, which takes a writable root
    lacks_python: bool = False  # whether a start with the image's own Python has failed
    storage: Storage | None = None

    @property
    def mounts_python(self) -> bool:
        """Whether our programs run on a read-only Python that the engine mounts. Root could change the image's."""
        return self.lacks_python or self.user is not None

    @property
    def temp_folders(self) -> list[str]:
        """The folders in memory that anyone may write to and run from. A mount over /var/tmp takes its place."""
        if self.keeps_image_temp:
            return ["/dev/shm"]
        is_taken = any(str(mount.target) in ("/", "/var", "/var/tmp") for mount in self.mounts)
        return ["/tmp", "/dev/shm"] if is_taken else ["/tmp", "/var/tmp", "/dev/shm"]


@dataclass(frozen=True)
class ExitInfo:
    """How a sandbox exited, as far as its engine can tell. `diagnostics` is the end of its stderr, or a reason."""

    exit_code: int | None = None
    oom_killed: bool = False
    diagnostics: str = ""


class Attachment(Protocol):
    """The host's handle on a started sandbox: the stdin and stdout of its PID 1, and the means to stop it."""

    @property
    def backlog(self) -> int:
        """The number of bytes written that the sandbox has not yet read."""

    async def read(self) -> bytes:
        """Returns the next bytes of stdout, or no bytes once the sandbox has exited or the engine is lost."""

    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None: ...

    async def exit_info(self) -> ExitInfo:
        """Says why `read` returned no bytes. Raises MurError if the engine itself failed."""

    async def stop(self) -> None:
        """Stops the sandbox, and returns once it and everything in it is gone."""


@runtime_checkable
class SeesMemoryKills(Protocol):
    """An `Attachment` that can tell of memory kills from outside. Under gVisor, the runtime cannot see them."""

    async def had_memory_kill(self, since: float) -> bool:
        """Whether a process was killed for lack of memory after this Unix time."""


@runtime_checkable
class MeasuresRoot(Protocol):
    """An `Attachment` whose engine cannot limit what is written to a writable root, but can say how much that is."""

    async def root_bytes(self) -> int:
        """The size of the files that differ from the image's. Raises OSError."""


@runtime_checkable
class HasStorage(Protocol):
    """The `Attachment` of a spec that has `storage`. Its `stop` also ends the keeper, and removes the volume."""

    keeper: Attachment | None

    async def end_processes(self) -> None:
        """Returns once nothing runs in the sandbox any more. The keeper and the volume stay."""


@runtime_checkable
class InspectsImages(Protocol):
    """An `Engine` that can read an image's configuration."""

    async def image_info(self, image: str) -> ImageInfo:
        """`image` is a name that `prepare` has returned. Raises MurError."""


class Engine(Protocol):
    """Starts sandboxes. Docker, bubblewrap and Kubernetes each implement it, and `open_engine` chooses one."""

    name: str
    user: tuple[int, int]  # the uid and gid, inside, whose files belong to the host's user
    # Known after `prepare`. If not, every mount must be `Stored`. Only a Pod can do without storage: there a `Bind`
    # below the spec's `disk` is empty, and a `Content` is a small file of text.
    shares_disk: bool

    async def prepare(self, image: str | Build | None, folder: Path | None = None) -> str:
        """Pulls or builds the image if need be, and returns its name. None is the engine's default.

        `folder` is where the sandbox's files are, or will be.
        """

    async def start(self, spec: Spec, command: list[str]) -> Attachment:
        """Starts a sandbox with `command` as its PID 1. If that fails or is cancelled, nothing is left behind.

        Raises NoPythonError if the image has no `python3`.
        """

    async def verify(self, dial: Dial) -> None:
        """Raises MurError if a sandbox that has just started turns out not to be isolated."""

    def close(self) -> None: ...
