"""Starts programs, with their limits."""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import signal
import termios
from collections.abc import Iterator

from murmur_sandbox.gvisor import is_gvisor
from murmur_sandbox.protocol import Configure, Run
from murmur_sandbox.tuples import TYPE_CHECKING
from murmur_sandbox.users import become, find_account

if TYPE_CHECKING:
    from typing import NoReturn

# The runtime can live with these, so it sets them once and commands inherit them.
_HARMLESS_LIMITS = {resource.RLIMIT_CORE}


class OomScore:
    """How readily the kernel kills the runtime when memory runs out. A child inherits it."""

    def __init__(self) -> None:
        self._fd: int | None = None
        self._usual = b"0"
        with contextlib.suppress(OSError):
            self._fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            self._usual = os.read(self._fd, 16)

    def maximize(self) -> None:
        self._set(b"1000")

    def restore(self) -> None:
        self._set(self._usual)

    def _set(self, score: bytes) -> None:
        if self._fd is not None:
            with contextlib.suppress(OSError):
                os.pwrite(self._fd, score, 0)


def find_binary(name: str, env: dict[str, str]) -> str:
    """The path that PATH gives for a name, or the name itself."""
    if "/" not in name:
        for folder in env.get("PATH", os.defpath).split(":"):
            path = f"{folder.rstrip('/')}/{name}" if folder else name
            if os.access(path, os.X_OK) and os.path.isfile(path):
                return path
    return name


class Spawner:
    """Starts commands. One that needs nothing done between fork and exec is spared the copy of the runtime's memory."""

    def __init__(self, settings: Configure, oom_score: OomScore) -> None:
        self._cwd = settings.cwd
        # Linux would count the user's processes outside the sandbox too.
        processes = {"RLIMIT_NPROC": settings.processes} if is_gvisor() else {}
        limits = dict(_within_hard_limits(settings.rlimits | processes))
        for harmless in limits.keys() & _HARMLESS_LIMITS:
            resource.setrlimit(harmless, limits.pop(harmless))
        self._limits = list(limits.items())  # those that would starve the runtime, so each child sets them
        self._oom_score = oom_score
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, lambda *_: None)  # unlike being ignored, a handler ends at exec

    def spawn(self, binary: str, run: Run, stdio: tuple[int, int, int]) -> int:
        """Returns the new process's id, which is also that of its session. Raises OSError if it cannot fork."""
        # The child could set its own score only if it were dumpable, and it holds our memory.
        self._oom_score.maximize()
        try:
            if "/" in binary and not (self._limits or run.terminal or run.user):
                # After a failure nothing has run. The child of a fork then says which step it was.
                with contextlib.suppress(OSError, ValueError, NotImplementedError):
                    return self._spawn_directly(binary, run, stdio)
            return os.fork() or self._become(binary, run, stdio)
        finally:
            self._oom_score.restore()

    def _spawn_directly(self, binary: str, run: Run, stdio: tuple[int, int, int]) -> int:
        redirections = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(stdio)]
        os.chdir(os.path.join(self._cwd, run.cwd))  # Python has no such action for the child
        try:
            return os.posix_spawn(binary, run.argv, run.env, file_actions=redirections, setsid=True)
        finally:
            os.chdir("/")

    def _become(self, binary: str, run: Run, stdio: tuple[int, int, int]) -> NoReturn:
        status, subject = 126, run.argv[0]
        try:
            for number, fd in enumerate(stdio):  # first, since these replace the channel
                os.dup2(fd, number)
            os.setsid()
            if run.terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            env = run.env
            if run.user:  # only now, so that an /etc/passwd which never ends stalls the command and not the runtime
                subject = f"cannot run as {run.user}"
                account = find_account(run.user)
                become(account)
                env = account.variables | env
            subject = f"cannot enter {os.path.join(self._cwd, run.cwd).rstrip('/')}"
            os.chdir(os.path.join(self._cwd, run.cwd))
            subject = run.argv[0]
            for limit, values in self._limits:
                resource.setrlimit(limit, values)
            if "/" not in binary:
                status = 127
                raise OSError(0, "command not found")
            os.execve(binary, run.argv, env)
        except BaseException as error:
            if isinstance(error, FileNotFoundError):
                status = 127
            os.write(2, os.fsencode(f"{subject}: {getattr(error, 'strerror', error)}\n"))
        finally:
            os._exit(status)


def _within_hard_limits(rlimits: dict[str, int]) -> Iterator[tuple[int, tuple[int, int]]]:
    for name, value in rlimits.items():
        limit = getattr(resource, name)
        hard = resource.getrlimit(limit)[1]
        most = value + (limit == resource.RLIMIT_CPU)  # SIGXCPU, which says why, comes before SIGKILL
        if hard != resource.RLIM_INFINITY:
            most = min(most, hard)
        yield limit, (min(value, most), most)
