"""`sandbox.volumes`: folders that outlast a session. They are stored in `~/.murmur`, apart from the user's own."""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from murmur.disk import is_gone, lock_folder, replace_file
from murmur.engines.contract import Bind, Blank, Mount
from murmur.errors import io_error
from murmur.locations import murmur_home
from murmur.manifest.capsule import Capsule
from murmur.text import compact_json
from murmur.workspace.layout import HOME_FOLDER, Layout
from murmur.workspace.protected_paths import ProtectedPath, ProtectionLevel

PERSISTENT_HOME = PurePosixPath("/capsule-home")  # the same in each session, since programs store paths into it
_OWNER_FILE = "owner.json"


class Volumes:
    """The volumes of one session, and the home folder that persists with them.

    Sessions that run at once each lock a set of their own, or two installs would write to one folder.
    """

    def __init__(self, capsule: Capsule, layout: Layout, image: str) -> None:
        self.folders: list[Path] = []  # on the host
        self.home = PERSISTENT_HOME if capsule.manifest.sandbox.volumes else layout.inside(layout.folder / HOME_FOLDER)
        self._capsule = capsule
        self._layout = layout
        self._names = capsule.manifest.sandbox.volumes
        place = layout.workdir if layout.has_user_folder else capsule.folder.resolve()
        # What one image has built may not run in another.
        self._owner = {"version": 1, "capsule": capsule.manifest.name, "folder": str(place), "image": image}

    @property
    def protected(self) -> list[ProtectedPath]:
        """The workdir's own folders of the same names, which the sandbox must not see."""
        return [
            ProtectedPath(self._layout.workdir / name, ProtectionLevel.HIDDEN, reserved=True) for name in self._names
        ]

    def add_to(self, mounts: list[Mount], held: ExitStack, *, copy: bool) -> list[Mount]:
        """Returns `mounts` with the volumes added. They are locked for this session until `held` is closed.

        `mounts` must already hide the `protected` paths. With `copy`, the sandbox gets a temporary copy of the volumes.
        """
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
            binds = [
                Bind(target, folder / _digest(str(target)), writable=True) for target in (PERSISTENT_HOME, *targets)
            ]
            for bind in binds:
                bind.source.mkdir(exist_ok=True)
                bind.source.chmod(0o755)  # a command may have locked itself out
        except OSError as error:
            raise io_error(error, f"keep volumes in {_volumes_root()}") from None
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
        """Locks the first set of this capsule's volumes that is not in use, creating one if need be."""
        owner = compact_json(self._owner)
        _volumes_root().mkdir(parents=True, exist_ok=True, mode=0o700)
        for number in itertools.count(1):
            folder = _volumes_root().resolve() / f"{_digest(owner.decode())}-{number}"
            folder.mkdir(exist_ok=True)
            if _try_lock(folder, held):
                break
        if not (folder / _OWNER_FILE).exists():
            replace_file(folder / _OWNER_FILE, owner)
        return folder


def abandoned_volumes() -> Iterator[Path]:
    """Yields each set of volumes whose workdir is gone.

    It stays locked against sessions until the next is asked for.
    """
    for folder in sorted(_volumes_root().glob("*-*")):
        with ExitStack() as held, suppress(OSError, ValueError, KeyError):
            owner = json.loads((folder / _OWNER_FILE).read_bytes())
            if is_gone(Path(owner["folder"])) and _try_lock(folder, held):
                yield folder


def _volumes_root() -> Path:
    return murmur_home() / "volumes"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _try_lock(folder: Path, held: ExitStack) -> bool:
    try:
        held.enter_context(lock_folder(folder, wait=False))
    except BlockingIOError:
        return False
    return True
