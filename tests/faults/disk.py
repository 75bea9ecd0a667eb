"""A small disk of a test's own."""

import contextlib
import itertools
import os
import shutil
import subprocess


class Disk:
    """Mounted on `folder`. What fills it lies beside the part that is mounted, where `mur` does not see it."""

    def __init__(self, folder):
        self._folder, self._root = folder, folder.with_name(f"{folder.name}-disk")
        self._filler = self._root / "filler"
        self._root.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,nr_inodes=2000", "small", self._root], check=True)
        (self._root / "shown").mkdir()
        subprocess.run(["mount", "--bind", self._root / "shown", folder], check=True)

    def fill(self, *, room=0, names=False):
        """Leaves `room` bytes. With `names`, not even an empty file or a folder can be made."""
        self._filler.mkdir()
        status = os.statvfs(self._root)
        with open(self._filler / "bytes", "wb") as file, contextlib.suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, status.f_bavail * status.f_frsize - room)
        with contextlib.suppress(OSError):
            for number in itertools.count() if names else ():
                os.mknod(self._filler / str(number))

    def free(self):
        shutil.rmtree(self._filler)

    def close(self):
        subprocess.run(["umount", "--lazy", self._folder, self._root], check=True)
