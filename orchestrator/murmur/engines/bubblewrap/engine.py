"""The bubblewrap engine, which runs each sandbox in Linux namespaces."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from murmur.engines.bubblewrap.arguments import bwrap_arguments, sandbox_user
from murmur.engines.bubblewrap.process import BwrapProcess
from murmur.engines.contract import HOST_IMAGE, Build, Spec
from murmur.engines.host_image import check_host
from murmur.engines.seccomp import seccomp_program
from murmur.errors import MurError, Notice, Notify, os_hint
from murmur.network.streams import Dial

_INSTALL_HINT = "on Debian and Ubuntu, `sudo apt-get install bubblewrap`; on Fedora, `sudo dnf install bubblewrap`"
# The limits that this engine cannot apply. They need a cgroup, which only a daemon or root can make.
UNSUPPORTED_LIMITS = (
    "cgroup_memory_bytes",
    "cgroup_pids_max",
    "max_processes",
    "cgroup_cpu_percent",
    "cgroup_io_bytes_per_sec",
)


class BubblewrapEngine:
    """The `Engine` that needs no daemon, and has only the image `host`. Raises MurError if `bwrap` cannot be used."""

    name = "bubblewrap"
    shares_disk = True

    def __init__(self, notify: Notify) -> None:
        program, seccomp = shutil.which("bwrap"), seccomp_program(os.uname().machine)
        if sys.platform != "linux" or not seccomp:
            raise MurError("E-ENG-001", "bubblewrap needs Linux on x86-64 or ARM64", "use the docker engine")
        if not program:
            raise MurError("E-ENG-001", "bubblewrap is not installed", _INSTALL_HINT)
        self._program, self._seccomp, self._notify = program, seccomp, notify
        self.user = sandbox_user()
        self._has_size = _has_option(program, b"--size")

    async def prepare(self, image: str | Build | None, folder: Path | None = None) -> str:
        if image not in (None, HOST_IMAGE):
            asked = "sandbox.dockerfile" if isinstance(image, Build) else f"sandbox.image {image}"
            hint = "remove it to use this machine's own tools, or use the docker engine"
            raise MurError("E-ENG-002", f"bubblewrap has only the image `host`, so it refuses {asked}", hint)
        check_host()
        return HOST_IMAGE

    async def start(self, spec: Spec, command: list[str]) -> BwrapProcess:
        if refused := "runtime" if spec.runtime else "user" if spec.user else None:
            raise MurError("E-ENG-003", f"bubblewrap refuses sandbox.{refused}", "use the docker engine")
        if unapplied := [key for key in UNSUPPORTED_LIMITS if key in spec.limits.written]:
            self._notify(Notice("warning", f"bubblewrap cannot apply {', '.join(unapplied)} of capabilities.resources"))
        if not self._has_size:
            self._notify(Notice("warning", "bubblewrap before 0.7 cannot limit the size of /tmp"))
        process = BwrapProcess()
        try:
            await process.start(lambda: self._command_line(spec, command))
        except OSError as error:
            raise MurError("E-ENG-003", f"cannot start {self._program}: {error.strerror}", os_hint(error)) from None
        return process

    @contextmanager
    def _command_line(self, spec: Spec, command: list[str]) -> Iterator[tuple[list[str], list[int]]]:
        """The command line of `bwrap`, and the descriptors in which it finds the files that it is to make."""
        inherited: list[int] = []
        with ExitStack() as opened:

            def pass_data(data: bytes) -> str:
                file = opened.enter_context(tempfile.TemporaryFile())  # conda's Python has no memfd_create
                file.write(data)
                file.seek(0)
                inherited.append(file.fileno())
                return str(file.fileno())

            arguments = bwrap_arguments(spec, self._seccomp, pass_data, has_size=self._has_size)
            yield [self._program, *arguments, "--", *command], inherited

    async def verify(self, dial: Dial) -> None:
        """Checks nothing, since the sandbox's network namespace is always empty."""

    def close(self) -> None:
        pass


def _has_option(program: str, option: bytes) -> bool:
    """Whether `bwrap` has an option. It is looked for in the binary, and then in --help, in case that is a wrapper."""
    with suppress(OSError):
        if option + b"\0" in Path(program).read_bytes():
            return True
    return option in subprocess.run([program, "--help"], capture_output=True, check=False).stdout
