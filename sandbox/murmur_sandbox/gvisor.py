"""Keeps commands away from the channel under gVisor, where any process can open another's pipes through /proc.

The runtime moves into namespaces of its own, with sockets for its stdio, since /proc cannot open a socket. Two
processes outside, which commands cannot see, copy between those sockets and the engine's pipes.
"""

from __future__ import annotations

import contextlib
import os
import socket
import stat

from murmur_sandbox.privileges import CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, mount, unshare
from murmur_sandbox.protocol import WINDOW
from murmur_sandbox.tuples import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import NoReturn

_MS_RDONLY, _MS_BIND = 1, 4096


def is_gvisor() -> bool:
    """Whether the kernel is gVisor. Its older releases are known only by the fixed date that they give."""
    system = os.uname()
    return "gvisor" in system.release or system.version == "#1 SMP Sun Jan 10 15:06:54 PST 2016"


def hide_channel() -> bool:
    """Returns True in a new process, which is PID 1 of a new namespace and has every capability there.

    If the engine forbids namespaces, nothing changes. Then it returns whether the channel is a socket already, as
    that of bubblewrap is.
    """
    uid, gid = os.getuid(), os.getgid()
    try:
        unshare(CLONE_NEWUSER | CLONE_NEWNS)
    except OSError:
        return stat.S_ISSOCK(os.fstat(1).st_mode)
    for name, number in (("uid_map", uid), ("gid_map", gid)):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(f"{number} {number} 1\n")
    _relay_input()
    (output, stdout), (errors, stderr) = _socket_pair(), _socket_pair()
    unshare(CLONE_NEWPID)
    if runtime := os.fork():
        os.close(stdout)
        os.close(stderr)
        _relay_output(runtime, output, errors)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for fd in (output, stdout, errors, stderr):
        os.close(fd)
    _mount_proc()
    return True


def _socket_pair() -> tuple[int, int]:
    one, other = socket.socketpair()
    return one.detach(), other.detach()


def _relay_input() -> None:
    """Replaces stdin with a socket, which a new process feeds until the real one ends."""
    feed, stdin = _socket_pair()
    if not os.fork():
        try:
            _copy(0, feed)
        finally:
            os._exit(0)
    os.dup2(stdin, 0)
    os.close(feed)
    os.close(stdin)


def _relay_output(runtime: int, output: int, errors: int) -> NoReturn:
    """Passes on the runtime's stdout, and when that ends, its stderr and its exit status."""
    _copy(output, 1)
    _copy(errors, 2)
    code = os.waitstatus_to_exitcode(os.waitpid(runtime, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


def _copy(source: int, sink: int) -> None:
    with contextlib.suppress(OSError):
        while data := memoryview(os.read(source, WINDOW)):
            while data:
                data = data[os.write(sink, data) :]


def _mount_proc() -> None:
    """Mounts the new namespace's /proc, and covers the entries of PID 1 that Linux would refuse to open."""
    mount("proc", "/proc", "proc", 0)
    mount("/proc/1/mem", "/proc/1/environ", "", _MS_BIND)  # gVisor does guard `mem`
    for folder in ("fd", "task"):
        mount("tmpfs", f"/proc/1/{folder}", "tmpfs", _MS_RDONLY, "mode=0")
