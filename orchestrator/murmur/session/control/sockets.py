"""The control sockets: one for each running session, in a folder that no sandbox and no other user can enter."""

import errno
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from murmur.locations import control_folder

MAX_PATH_BYTES = 103  # of a socket's address on macOS. Linux takes four more
OWN_DESCRIPTORS = "/proc/self/fd"

_DRAFT_SECONDS = 3600
_FROM_ITS_FOLDER = """
import socket, sys
try:
    getattr(socket.socket(fileno=0), sys.argv[1])(sys.argv[2])
except OSError as error:
    sys.exit(error.errno)
"""


@contextmanager
def listening(session_id: str) -> Iterator[socket.socket]:
    """Gives a session's socket, which does not block, and removes it afterwards. Raises OSError."""
    folder = control_folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    path, draft = folder / session_id, folder / f".{session_id}"
    with socket.socket(socket.AF_UNIX) as server:
        try:
            _bind_or_connect(server, "bind", draft)
            server.listen()
            draft = draft.rename(path)  # only now, or it could be taken for dead
            server.setblocking(False)
            yield server
        finally:
            with suppress(OSError):
                draft.unlink()


def connect(session_id: str) -> socket.socket:
    """Connects to a session, without waiting for it to answer. Raises OSError."""
    with ExitStack() as on_failure:
        client = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        client.setblocking(False)
        _bind_or_connect(client, "connect", control_folder() / session_id)
        on_failure.pop_all()
        return client


def listening_sessions() -> list[str]:
    """The ids of the sessions that have a socket open, oldest first."""
    return [path.name for path in sorted(control_folder().glob("ses_*")) if not _is_dead(path)]


def abandoned_sockets() -> Iterator[Path]:
    """The sockets of sessions that were killed, including those that were killed while they opened one."""
    for path in sorted(control_folder().glob("*ses_*")):
        with suppress(OSError):  # it is ending
            is_opening = path.name.startswith(".") and time.time() - path.stat().st_mtime < _DRAFT_SECONDS
            if not is_opening and _is_dead(path):
                yield path


def is_own_user(peer: socket.socket) -> bool:
    """Whether the other end is a process of this user, outside any sandbox.

    A sandbox has the user's id too, but always a process namespace of its own. It is not given the sockets' folder, so
    this matters only where that has a second path. Off Linux, sandboxes are in a virtual machine.
    """
    if sys.platform != "linux":
        return True
    layout = struct.Struct("iII")
    try:
        pid, uid, _ = layout.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
        return uid == os.geteuid() and os.readlink(f"/proc/{pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
    except OSError:
        return False


def _is_dead(path: Path) -> bool:
    try:
        connect(path.name).close()
    except OSError as error:
        return error.errno in (errno.ECONNREFUSED, errno.ENOENT, errno.ENOTSOCK)
    return False


def _bind_or_connect(sock: socket.socket, call: Literal["bind", "connect"], path: Path) -> None:
    """Binds or connects to a path of any length, and leaves this process's working folder as it is."""
    if len(bytes(path)) <= MAX_PATH_BYTES:
        getattr(sock, call)(bytes(path))
    elif os.path.isdir(OWN_DESCRIPTORS):
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            getattr(sock, call)(f"{OWN_DESCRIPTORS}/{folder}/{path.name}")
        finally:
            os.close(folder)
    else:  # as on macOS. A child that shares the socket can use the short name
        import subprocess

        child = [sys.executable, "-ISc", _FROM_ITS_FOLDER, call, path.name]
        if number := subprocess.run(child, stdin=sock.fileno(), cwd=path.parent, check=False).returncode:
            raise OSError(number, os.strerror(number))
