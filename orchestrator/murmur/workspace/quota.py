"""Enforces `workdir_max_bytes`. The size is polled, so a fast writer overshoots by up to a second's worth."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from murmur.errors import MurError
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.manifest.capabilities import Resources
from murmur.threads import in_thread
from murmur.workspace.trees import disk_usage

REMEASURE_SECONDS = 60  # since a deletion elsewhere on the disk can hide growth here


class Quota:
    """The limit on a workdir's size. It walks the workdir only when the file system has filled by enough to matter.

    The default limit is on what the session adds, since a project may be large to begin with.
    """

    def __init__(self, workdir: Path, own_folder: Path, volumes: list[Path], resources: Resources) -> None:
        is_fresh = workdir.is_relative_to(own_folder)
        self._roots = {own_folder, *volumes} | (set() if is_fresh else {workdir})
        self._disks = [workdir, *volumes[:1]]
        self._records = {str(workdir / name) for name in (PROJECT_FOLDER, SESSIONS_FOLDER) if not is_fresh}
        self._limit = resources.workdir_max_bytes
        self._adds_first_size = not is_fresh and "workdir_max_bytes" not in resources.model_fields_set
        self._size: int | None = None
        self._free_when_measured = 0
        self._measured_at = 0.0
        self._measuring = asyncio.Lock()

    async def check(self) -> None:
        """Raises MurError if the workdir and its volumes are over the limit."""
        if self._size is None and self._measuring.locked():
            return  # the first walk of a large project must not hold up the first command
        async with self._measuring:
            free = self._free_bytes()
            stale = free != self._free_when_measured and time.monotonic() - self._measured_at > REMEASURE_SECONDS
            if self._size is None or stale or self._size + self._free_when_measured - free > self._limit:
                self._size = await in_thread(lambda: disk_usage(self._roots, self._records))
                self._free_when_measured, self._measured_at = free, time.monotonic()
                if self._adds_first_size:
                    self._limit, self._adds_first_size = self._limit + self._size, False
        if self._size > self._limit:
            message = f"the workdir holds {self._size:,} bytes, over its limit of {self._limit:,}"
            raise MurError("E-RUN-013", message, "raise capabilities.resources.workdir_max_bytes")

    def _free_bytes(self) -> int:
        with contextlib.suppress(OSError):
            return sum(disk.f_bfree * disk.f_frsize for disk in map(os.statvfs, self._disks))
        return self._free_when_measured
