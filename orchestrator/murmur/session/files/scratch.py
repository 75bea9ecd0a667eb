"""A temporary copy of the workdir, mounted in its place, so that a session cannot change the user's files."""

import shutil
import stat
import tempfile
from dataclasses import replace
from pathlib import Path

from murmur.engines.contract import Bind, Mount
from murmur.errors import MurError
from murmur.session.layout import PROJECT_FOLDER, SESSIONS_FOLDER, Layout


class Scratch:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._temporary = tempfile.TemporaryDirectory(prefix="murmur-copy-", ignore_cleanup_errors=True)
        self.workdir = Path(self._temporary.name).resolve() / "workdir" if layout.is_borrowed else layout.workdir

    def redirect(self, mounts: list[Mount]) -> list[Mount]:
        """The same mounts, so the same protection, over the copy. What is outside the workdir turns read-only."""
        if self._layout.is_borrowed:
            try:
                shutil.copytree(self._layout.workdir, self.workdir, symlinks=True, ignore=self._left_out)
            except OSError as error:
                reason = error.args[0][0][2] if isinstance(error, shutil.Error) else error
                raise MurError("E-IO-003", f"cannot copy {self._layout.workdir}: {reason}") from None
        return [self._redirect(mount) if isinstance(mount, Bind) else mount for mount in mounts]

    def close(self) -> None:
        self._temporary.cleanup()

    def _redirect(self, bind: Bind) -> Bind:
        if bind.source.is_relative_to(self._layout.folder):
            return bind
        if bind.source.is_relative_to(self._layout.workdir):
            copy = self.workdir / bind.source.relative_to(self._layout.workdir)
            if copy.exists():
                return replace(bind, source=copy)
        return replace(bind, writable=False)

    def _left_out(self, folder: str, names: list[str]) -> list[str]:
        """Records, which are hidden anyway; pipes and sockets, which cannot be copied; and the copy itself."""
        if Path(folder) in (self._layout.workdir / PROJECT_FOLDER, self._layout.workdir / SESSIONS_FOLDER):
            return names
        copyable = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        return [
            path.name
            for path in (Path(folder, name) for name in names)
            if path == self.workdir.parent or stat.S_IFMT(path.lstat().st_mode) not in copyable
        ]
