"""Keeps a fresh workspace apart from the session's records, on a disk that ignores case.

A fresh workspace is the session's own folder, where `TRACE.JSONL` would lead past the mount that protects the trace. So
the sandbox gets a subfolder in its place, and what it leaves there is moved up when it is gone.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from murmur.engines.contract import Bind, Mount
from murmur.errors import Notice, io_error
from murmur.file_names import folded
from murmur.workspace.layout import HOME_FOLDER, OUT_FOLDER, Layout
from murmur.workspace.trees import remove_tree

NAME = ".workspace"


class WorkingSubfolder:
    """The folder that a sandbox works in, in place of `view`. The session's home and `out/` are mounted in it."""

    def __init__(self, layout: Layout, view: Bind) -> None:
        self.path = layout.folder / NAME
        self._view = view
        self._mount_points = {name: (layout.folder / name).is_dir() for name in os.listdir(layout.folder)}
        try:
            self.path.mkdir()
            for name, is_folder in self._mount_points.items():
                (Path.mkdir if is_folder else Path.touch)(self.path / name)
        except OSError as error:
            raise io_error(error, f"create {self.path}") from None

    def redirect(self, mounts: Sequence[Mount]) -> list[Mount]:
        view = self._view
        shared = [Bind(view.target / name, view.source / name, writable=True) for name in (HOME_FOLDER, OUT_FOLDER)]
        others = [replace(view, source=self.path) if mount == view else mount for mount in mounts]
        return list({mount.target: mount for mount in (*shared, *others)}.values())

    def move_up(self) -> list[Notice]:
        """Moves the sandbox's files into the session's folder. It blocks, and a failure is a warning."""
        covered = set(map(folded, self._mount_points))
        try:
            self.path.chmod(0o755)  # a command may have locked it
            for path in self.path.iterdir():
                if folded(path.name) in covered:
                    (remove_tree if path.is_dir() and not path.is_symlink() else os.unlink)(path)
                elif not os.path.lexists(target := self.path.with_name(path.name)):
                    with suppress(PermissionError):  # a folder that its owner may not write to
                        path.rename(target)
            self.path.rmdir()
        except OSError:
            return [Notice("note", f"some of the session's files stay in {self.path}")]
        return []
