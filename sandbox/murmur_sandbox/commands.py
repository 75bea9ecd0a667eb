"""Runs the host's commands to their end or their deadline, and reaps every process in the sandbox."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import struct
import termios
import time
from collections.abc import Iterator

from murmur_sandbox.capture import Capture
from murmur_sandbox.cgroup import Cgroup
from murmur_sandbox.channel import Channel, Stream
from murmur_sandbox.gvisor import is_gvisor
from murmur_sandbox.loop import READABLE
from murmur_sandbox.protocol import (
    STDERR_OFFSET,
    STDOUT_OFFSET,
    Configure,
    Exited,
    Frame,
    Idle,
    Kind,
    Resize,
    Run,
    Started,
    report_frame,
)
from murmur_sandbox.spawn import OomScore, Spawner, find_binary

GRACE_SECONDS = 2  # between TERM and KILL
MAX_PATH = 4096


class Command:
    """One running program, and its three descriptors."""

    def __init__(self, channel: Channel, number: int, run: Run) -> None:
        self.number = number
        self.pid = 0
        self.timed_out = False
        self.purged = False
        self.oom_kills_before = 0
        self.refused_forks_before = 0
        self.captures: list[Capture] = []
        self.streams: list[Stream] = []
        self.terminal: int | None = None
        self._outputs: list[tuple[int, int]] = []  # the stream and the pipe of each
        self._sessions: set[int] = set()  # kept from TERM to KILL, when their parents may be gone
        output, errors = number + STDOUT_OFFSET, number + STDERR_OFFSET
        if run.terminal:
            self.terminal, inner = os.openpty()
            self.resize(Resize(*run.terminal))
            self.stdio = (inner, inner, inner)
            Stream(channel, number, None, os.dup(self.terminal))
            self.streams = [Stream(channel, output, os.dup(self.terminal), None)]
            channel.send(Frame(Kind.EOF, errors))
            return
        (out, stdout), (err, stderr) = os.pipe(), os.pipe()
        if run.has_input:
            stdin, feed = os.pipe()
            Stream(channel, number, None, feed)
        else:
            stdin = os.open(os.devnull, os.O_RDONLY)
        self._outputs = [(output, out), (errors, err)]
        if run.merged:
            os.dup2(stdout, stderr, inheritable=False)
        self.stdio = (stdin, stdout, stderr)

    def capture(self, channel: Channel, cap: int | None) -> None:
        self.captures = [Capture(channel, number, fd, cap) for number, fd in self._outputs]

    def resize(self, size: Resize) -> None:
        if self.terminal is not None:
            fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))
            if self.pid and is_gvisor():  # it neither signals the terminal's foreground nor says who that is
                for pid in [pid for pid, _, session in _processes() if session == self.pid]:
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGWINCH)

    def signal_all(self, number: int) -> None:
        """Signals its session, and each session that a process of that has started, as test runners do.

        Only a daemon escapes: one with a session of its own, whose parent has gone.
        """
        processes = list(_processes())  # before any of them dies, and its children lose their parent
        self._sessions.add(self.pid)
        while True:
            members = {pid for pid, _, session in processes if session in self._sessions}
            started = {session for _, parent, session in processes if parent in members} - self._sessions
            if not started:
                break
            self._sessions |= started
        with contextlib.suppress(OSError):
            os.killpg(self.pid, number)
        for pid in members:
            with contextlib.suppress(OSError):
                if os.getpgid(pid) != self.pid:
                    os.kill(pid, number)

    def group_is_alive(self) -> bool:
        try:
            os.killpg(self.pid, 0)
        except OSError:
            return False
        return True


def _processes() -> Iterator[tuple[int, int, int]]:
    """The id of each process, of its parent, and of its session."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            _, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
            yield int(name), int(parent), int(session)


def _is_full(folder: str) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    return disk.f_blocks > 0 and disk.f_bavail == 0  # one with no limit has no blocks


class Commands:
    """Starts the commands that the host asks for, and reports how each ends."""

    def __init__(self, channel: Channel, settings: Configure, oom_score: OomScore) -> None:
        self._channel = channel
        self._spawner = Spawner(settings, oom_score)
        self._cgroup = Cgroup(settings.processes)
        self._temp_folders = settings.temp_folders
        self._running: dict[int, Command] = {}
        self._refused_forks = 0
        self._newest = 0
        self._wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        channel.loop.watch(self._wakeups, READABLE, self._on_child)

    def on_stream(self, number: int) -> Command | None:
        return next((command for command in self._running.values() if command.number == number), None)

    def run(self, number: int, run: Run) -> None:
        binary = find_binary(run.argv[0], run.env)
        command = Command(self._channel, number, run)
        refused_forks = self._cgroup.refused_forks.read()
        if refused_forks > self._refused_forks and self._is_crowded():  # by what earlier commands have left behind
            command.purged = True
            self.purge()
            refused_forks = self._cgroup.refused_forks.read()
        command.oom_kills_before = self._cgroup.oom_kills.read()
        command.refused_forks_before = self._refused_forks = refused_forks
        try:
            command.pid = self._spawner.spawn(binary, run, command.stdio)
        except OSError:
            command.purged = True
            self.purge()
            command.pid = self._spawner.spawn(binary, run, command.stdio)
        # The rest is done while the program loads.
        self._channel.send_soon(report_frame(number, Started(binary[:MAX_PATH])))
        command.capture(self._channel, run.cap)
        for fd in set(command.stdio):
            os.close(fd)
        self._running[command.pid] = command
        self._newest = number
        if run.deadline:
            self._channel.loop.set_timer(command, run.deadline, lambda: self._expire(command))

    def _is_crowded(self) -> bool:
        return self._cgroup.processes.read() > max(self._cgroup.process_limit // 2, 1)

    def purge(self) -> None:
        while True:  # under gVisor, a child that is being forked escapes the signal
            with contextlib.suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
            if not self._reap():
                return
            time.sleep(0.001)

    def _expire(self, command: Command) -> None:
        command.timed_out = True
        command.signal_all(signal.SIGTERM)
        self._channel.loop.set_timer(command, GRACE_SECONDS, lambda: command.signal_all(signal.SIGKILL))

    def _on_child(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeups, 4096)
        self._reap()

    def _reap(self) -> bool:
        """Reports the commands that have ended. Returns whether any process is left."""
        try:
            for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                if pid in self._running:
                    self._report(self._running.pop(pid), os.waitstatus_to_exitcode(status))
        except ChildProcessError:  # PID 1 adopts every orphan, so with no child it is alone
            self._channel.tell(0, Idle(self._newest))
            return False
        return True

    def _report(self, command: Command, code: int) -> None:
        self._channel.loop.clear_timer(command)
        if command.timed_out:
            command.signal_all(signal.SIGKILL)
        for capture in command.captures:
            capture.finish()
        for stream in command.streams:
            stream.finish()
        if command.terminal is not None:
            os.close(command.terminal)
        stdout_bytes, stderr_bytes = [capture.total for capture in command.captures] or (0, 0)
        left_running = command.group_is_alive() or any(capture.is_open for capture in command.captures)
        exited = Exited(
            code=code if code >= 0 else 128 - code,
            stdout_bytes=stdout_bytes,
            stderr_bytes=stderr_bytes,
            timed_out=command.timed_out,
            oom_killed=self._cgroup.oom_kills.read() > command.oom_kills_before,
            hit_process_limit=self._cgroup.refused_forks.read() > command.refused_forks_before,
            purged=command.purged,
            left_running=left_running and not command.timed_out,
            filled_temp=any(map(_is_full, self._temp_folders)),
        )
        self._channel.tell(command.number, exited)
