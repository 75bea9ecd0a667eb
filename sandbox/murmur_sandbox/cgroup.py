"""What the sandbox's own cgroup, version 1 or 2, has counted. Where it cannot be read, nothing happened."""

from __future__ import annotations

import os

from murmur_sandbox.gvisor import is_gvisor

_ROOT = "/sys/fs/cgroup/"


class Counter:
    """One number in the first of these files that exists. With a `label`, it is the number after that word."""

    def __init__(self, label: bytes, *files: str) -> None:
        self._label = label
        self._fd = None
        for name in files:
            if os.path.exists(_ROOT + name):
                self._fd = os.open(_ROOT + name, os.O_RDONLY)
                break

    def read(self) -> int:
        if self._fd is None:
            return 0
        words = os.pread(self._fd, 4096, 0).split()
        if self._label:
            words = words[words.index(self._label) + 1 :] if self._label in words else []
        return int(words[0]) if words and words[0].isdigit() else 0


class TimesAtLimit:
    """Stands in for the count of refused forks, which gVisor lacks: how often a read found no room for more."""

    def __init__(self, processes: Counter, limit: int) -> None:
        self._processes, self._limit, self._times = processes, limit, 0

    def read(self) -> int:
        self._times += self._processes.read() >= self._limit - 1  # a command that has just ended has left its place
        return self._times


class Cgroup:
    """The counters that explain why a command was killed, or could not fork."""

    def __init__(self, process_limit: int) -> None:
        self.oom_kills = Counter(b"oom_kill", "memory.events", "memory/memory.oom_control")
        self.processes = Counter(b"", "pids.current", "pids/pids.current")
        self.refused_forks = (
            TimesAtLimit(self.processes, process_limit)
            if is_gvisor()
            else Counter(b"max", "pids.events", "pids/pids.events")
        )
        # On a Pod, the cluster sets the limit.
        self.process_limit = Counter(b"", "pids.max", "pids/pids.max").read() or process_limit
