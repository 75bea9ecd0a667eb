"""Measures and removes folders that a capsule has had. Neither follows a link."""

import os
import shutil
import stat
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path


def disk_usage(roots: Iterable[Path], skipped: Container[str] = ()) -> int:
    pending, linked, total = list(map(str, roots)), set(), 0
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending += [entry.path] if entry.path not in skipped else []
                    elif status.st_ino in linked:
                        continue
                    elif status.st_nlink > 1:
                        linked.add(status.st_ino)
                    total += status.st_blocks * 512
    return total


def remove_tree(folder: Path) -> None:
    folder.chmod(stat.S_IRWXU)
    for parent, names, _ in os.walk(folder):  # Go's module cache, for one, is made of read-only folders
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)
