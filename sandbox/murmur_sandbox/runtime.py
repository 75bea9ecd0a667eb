"""PID 1: does what the host asks until the channel closes."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import sys

from murmur_sandbox.channel import Channel
from murmur_sandbox.commands import Commands
from murmur_sandbox.gvisor import hide_channel, is_gvisor
from murmur_sandbox.loop import Loop
from murmur_sandbox.nameserver import Nameserver
from murmur_sandbox.privileges import add_seccomp_filter, become_undumpable, drop_capabilities, forbids_user_namespaces
from murmur_sandbox.protocol import (
    CANNOT_DROP,
    ROOT_CAPABILITIES,
    UNKNOWN_USER,
    Configure,
    Dial,
    Listen,
    Purge,
    Ready,
    Request,
    Resize,
    Resolved,
    Run,
    Signal,
)
from murmur_sandbox.relay import Relay
from murmur_sandbox.spawn import OomScore
from murmur_sandbox.users import find_account

# The soft limit, which commands inherit. A hard limit can be a billion, and some programs size a table by it.
OPEN_FILES = 65536


class Runtime:
    """Gives each of the host's requests to the part that carries it out."""

    def __init__(self, loop: Loop, oom_score: OomScore, is_hidden: bool) -> None:
        self._is_hidden = is_hidden
        self._oom_score = oom_score
        self._channel = Channel(loop, self._on_message)

    def _on_message(self, stream: int, message: Request) -> None:
        if isinstance(message, Configure):
            self._configure(message)
        elif isinstance(message, Run):
            self._commands.run(stream, message)
        elif isinstance(message, Dial):
            self._relay.dial(stream, message)
        elif isinstance(message, Listen):
            self._relay.add_listener(*message)
        elif isinstance(message, Resolved):
            self._nameserver.resolved(message.address)
        elif isinstance(message, Purge):
            self._commands.purge()
        elif command := self._commands.on_stream(stream):
            if isinstance(message, Resize):
                command.resize(message)
            elif message == Signal("SIGKILL"):
                command.signal_all(signal.SIGKILL)
            elif isinstance(message, Signal):
                with contextlib.suppress(OSError):
                    os.killpg(command.pid, signal.Signals[message.name])

    def _configure(self, settings: Configure) -> None:
        self._relay = Relay(self._channel, settings.listeners)
        self._nameserver = Nameserver(self._channel, settings.nameserver)
        try:
            drop_capabilities(ROOT_CAPABILITIES.values() if settings.user else (), has_hosts_devices=not is_gvisor())
        except OSError as error:
            sys.exit(f"{CANNOT_DROP}: {error.strerror}")
        self._commands = Commands(self._channel, settings, self._oom_score)
        for path, data in settings.files.items():
            _write_file(path, data)
        environment = "\0".join(f"{name}={value}" for name, value in _variables(settings.user).items())
        writable = os.access(settings.cwd, os.W_OK | os.X_OK)
        is_guarded = _restrict_system_calls(settings.seccomp) and self._is_hidden
        unmounted = _count_unmounted(settings.mount_points) if settings.mount_points else 0
        uid, gid = find_account(settings.user)[1:3] if settings.user else (os.getuid(), os.getgid())
        self._channel.tell(0, Ready(writable, unmounted, is_gvisor(), is_guarded, uid, gid, environment))


def _write_file(path: str, data: bytes) -> None:
    """Writes in place, since the engine may have mounted a file of its own there."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.islink(path):
        os.unlink(path)
    with open(path, "wb") as file:
        file.write(data)


def _variables(user: str | None) -> dict[str, str]:
    """The image's variables, with the user's. HOME is left out if the image has no such folder for that user."""
    if not user:
        return dict(os.environ)
    try:
        account = find_account(user)
    except LookupError as error:
        sys.exit(f"{UNKNOWN_USER}{error}")
    variables = {**os.environ, **account.variables}
    if not os.path.isdir(account.home) or os.stat(account.home).st_uid != account.uid:
        del variables["HOME"]
    return variables


def _restrict_system_calls(filters: dict[str, bytes]) -> bool:
    """Adds our filter where the engine's is loose, as Podman's is, or is ignored. Returns False if it cannot."""
    if not is_gvisor() and forbids_user_namespaces():
        return True
    program = filters.get(os.uname().machine)
    return program is not None and add_seccomp_filter(program)


def _count_unmounted(paths: list[str]) -> int:
    with open("/proc/self/mountinfo", "rb") as table:
        points = {line.split(b" ")[4] for line in table}
    escaped = (b"".join(b"\\%03o" % c if c in b" \t\n\\" else b"%c" % c for c in os.fsencode(path)) for path in paths)
    return sum(path not in points for path in escaped)


def main() -> None:
    if os.getpid() != 1:
        sys.exit("the runtime must be PID 1 of its own namespace")
    is_hidden = not is_gvisor() or hide_channel()
    oom_score = OomScore()  # first: what is not dumpable cannot open its own entries in /proc
    become_undumpable()
    # From inside its namespace, PID 1 gets only the signals that it has a handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, most_files), most_files))
    loop = Loop()
    Runtime(loop, oom_score, is_hidden)
    loop.run()
