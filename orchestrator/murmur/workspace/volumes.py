"""`sandbox.volumes`: folders that outlast a session, kept with the host and apart from the user's own copies."""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from murmur.disk import exclusively, is_gone, replace_file
from murmur.engines.contract import Bind, Blank, Mount
from murmur.errors import io_error
from murmur.locations import murmur_home
from murmur.manifest.capsule import Capsule
from murmur.text import compact_json
from murmur.workspace.layout import HOME_FOLDER, Layout
from murmur.workspace.protected_paths import Guard, Protected

KEPT_HOME = PurePosixPath("/capsule-home")  # the same in each session, since programs store paths into it
_OWNER_FILE = "owner.json"


class Volumes:
    """Sessions that run at once each hold a set of their own, or two installs would write to one folder."""

    def __init__(self, capsule: Capsule, layout: Layout, image: str) -> None:
        self.folders: list[Path] = []  # on the host
        self.home = KEPT_HOME if capsule.manifest.sandbox.volumes else layout.inside(layout.folder / HOME_FOLDER)
        self._capsule = capsule
        self._layout = layout
        self._names = capsule.manifest.sandbox.volumes
        place = layout.workdir if layout.has_user_folder else capsule.folder.resolve()
        # What one image has built may not run in another.
        self._owner = {"version": 1, "capsule": capsule.manifest.name, "folder": str(place), "image": image}

    @property
    def protected(self) -> list[Protected]:
        """The host's folders of the same names."""
        return [Protected(self._layout.workdir / name, Guard.HIDDEN, reserved=True) for name in self._names]

    def add_to(self, mounts: list[Mount], held: ExitStack, *, copy: bool) -> list[Mount]:
        """`mounts` must hide what is `protected`. The volumes are this session's until `held` is closed."""
        if not self._names:
            return mounts
        targets = [self._target(index, mounts) for index in range(len(self._names))]
        try:
            folder = self._claim(held)
            if copy:
                scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="murmur-copy-"))) / "volumes"
                with suppress(shutil.Error):  # sockets and pipes stay behind
                    shutil.copytree(folder, scratch, symlinks=True)
                folder = scratch
            binds = [Bind(target, folder / _digest(str(target)), writable=True) for target in (KEPT_HOME, *targets)]
            for bind in binds:
                bind.source.mkdir(exist_ok=True)
                bind.source.chmod(0o755)  # a command may have locked itself out
        except OSError as error:
            raise io_error(error, f"keep volumes in {_store()}") from None
        self.folders = [bind.source for bind in binds]
        return [*(mount for mount in mounts if mount.target not in targets), *binds]

    def _target(self, index: int, mounts: list[Mount]) -> PurePosixPath:
        path = self._layout.workdir / self._names[index]
        if Blank(target := self._layout.inside(path)) in mounts:
            return target
        problem = "is a file" if path.is_file() else "is not in a part of the workdir that the capsule can write to"
        hint = "name a folder inside capabilities.filesystem.scope"
        raise self._capsule.error("E-CAP-002", ("sandbox", "volumes", index), f"{path} {problem}", hint)

    def _claim(self, held: ExitStack) -> Path:
        owner = compact_json(self._owner)
        _store().mkdir(parents=True, exist_ok=True, mode=0o700)
        for number in itertools.count(1):
            folder = _store().resolve() / f"{_digest(owner.decode())}-{number}"
            folder.mkdir(exist_ok=True)
            if _lock(folder, held):
                break
        if not (folder / _OWNER_FILE).exists():
            replace_file(folder / _OWNER_FILE, owner)
        return folder


def abandoned_volumes() -> Iterator[Path]:
    """Each set whose workdir is gone. No session can take one until the next is asked for."""
    for folder in sorted(_store().glob("*-*")):
        with ExitStack() as held, suppress(OSError, ValueError, KeyError):
            owner = json.loads((folder / _OWNER_FILE).read_bytes())
            if is_gone(Path(owner["folder"])) and _lock(folder, held):
                yield folder


def _store() -> Path:
    return murmur_home() / "volumes"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _lock(folder: Path, held: ExitStack) -> bool:
    try:
        held.enter_context(exclusively(folder, wait=False))
    except BlockingIOError:
        return False
    return True
