"""Starts one program, with limits that bind it and not the runtime."""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import signal
import termios
from typing import NamedTuple, NoReturn

from murmur_sandbox.privileges import set_dumpable


class Program(NamedTuple):
    binary: str
    argv: list[str]
    env: dict[str, str]
    cwd: str
    rlimits: dict[str, int]


def find_binary(name: str, env: dict[str, str]) -> str:
    """The path that PATH gives for a name, or the name itself."""
    if "/" not in name:
        for folder in os.get_exec_path(env):
            path = os.path.join(folder, name)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
    return name


def spawn(program: Program, stdio: tuple[int, int, int], terminal: bool) -> int:
    """Returns the new process's id, which is also that of its session. Raises OSError if it cannot fork."""
    pid = os.fork()
    if pid == 0:
        _become(program, stdio, terminal)
    return pid


def _become(program: Program, stdio: tuple[int, int, int], terminal: bool) -> NoReturn:
    status = 126
    try:
        for number, fd in enumerate(stdio):  # first, since these replace the channel
            os.dup2(fd, number)
        os.setsid()
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        _volunteer_for_oom_killer()
        os.chdir(program.cwd)
        for name, value in program.rlimits.items():
            limit = getattr(resource, name)
            hard = resource.getrlimit(limit)[1]
            most = value + (limit == resource.RLIMIT_CPU)  # SIGXCPU, which says why, comes before SIGKILL
            if hard != resource.RLIM_INFINITY:
                most = min(most, hard)
            resource.setrlimit(limit, (min(value, most), most))
        if "/" not in program.binary:
            status = 127
            raise OSError(0, "command not found")
        os.execve(program.binary, program.argv, program.env)
    except BaseException as error:
        if isinstance(error, FileNotFoundError):
            status = 127
        os.write(2, os.fsencode(f"{program.argv[0]}: {getattr(error, 'strerror', error)}\n"))
    finally:
        os._exit(status)


def _volunteer_for_oom_killer() -> None:
    set_dumpable(True)  # or its own /proc entry belongs to root; the channel is out of its hands by now
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")
