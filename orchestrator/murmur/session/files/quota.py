"""`workdir_max_bytes`. It is polled, so a fast writer overshoots it by up to a second's worth."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from murmur.errors import MurError
from murmur.session.layout import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.threads import in_thread

REMEASURE_SECONDS = 60  # since a deletion elsewhere on the disk can hide growth here


class Quota:
    """Walks the workdir only when its file system has grown by enough to matter."""

    def __init__(self, workdir: Path, own_folder: Path, volumes: list[Path], limit: int) -> None:
        self._roots = {workdir, own_folder, *volumes}
        self._disks = [workdir, *volumes[:1]]
        self._records = {str(workdir / name) for name in (PROJECT_FOLDER, SESSIONS_FOLDER) if workdir != own_folder}
        self._limit = limit
        self._size: int | None = None
        self._free_then = 0
        self._measured_at = 0.0
        self._measuring = asyncio.Lock()

    async def check(self) -> None:
        if self._size is None and self._measuring.locked():
            return  # the first walk of a large project must not hold up the first command
        async with self._measuring:
            free = self._free()
            stale = free != self._free_then and time.monotonic() - self._measured_at > REMEASURE_SECONDS
            if self._size is None or stale or self._size + self._free_then - free > self._limit:
                self._size = await in_thread(self._measure)
                self._free_then, self._measured_at = free, time.monotonic()
        if self._size > self._limit:
            message = f"the workdir holds {self._size:,} bytes, over its limit of {self._limit:,}"
            raise MurError("E-RUN-013", message, "raise capabilities.resources.workdir_max_bytes")

    def _free(self) -> int:
        with contextlib.suppress(OSError):
            return sum(disk.f_bfree * disk.f_frsize for disk in map(os.statvfs, self._disks))
        return self._free_then

    def _measure(self) -> int:
        pending, linked, total = list(map(str, self._roots)), set(), 0
        while pending:
            with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(OSError):
                        status = entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            pending += [entry.path] if entry.path not in self._records else []
                        elif status.st_ino in linked:
                            continue
                        elif status.st_nlink > 1:
                            linked.add(status.st_ino)
                        total += status.st_blocks * 512
        return total
