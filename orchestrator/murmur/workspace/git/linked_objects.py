"""Hard links to a repository's objects, which keep an agent's history whole if the user's `git gc` prunes it."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from murmur.workspace.git.repository import Repository

_BESIDE_OBJECTS = "mur-objects"
_OBJECT_FILE = re.compile(r"[0-9a-f]{38,62}|[\w-]+\.(pack|idx|promisor)")


def link_objects(repository: Repository, store: Path, session_id: str) -> None:
    """Makes `store` an object store with what the repository has now. Where no hard link can be made, it is empty.

    Links cannot cross file systems. They are then made in the git folder, and `store` is a symbolic link to them.
    """
    beside = repository.common / _BESIDE_OBJECTS / session_id
    for place in (store, beside):
        try:
            _link_all(repository.common / "objects", place)
        except OSError:
            _remove(place)
        else:
            if place == beside:
                store.symlink_to(beside)
            return
    (store / "pack").mkdir(parents=True)


def unlink_objects(store: Path) -> None:
    """Removes the links that `link_objects` made in the user's git folder, if it made any there."""
    if store.is_symlink():
        _remove(store.readlink())


def _link_all(objects: Path, store: Path) -> None:
    (store / "pack").mkdir(parents=True)
    for folder in (name for name in os.listdir(objects) if len(name) == 2 or name == "pack"):
        (store / folder).mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # git is packing them just now
            for name in filter(_OBJECT_FILE.fullmatch, os.listdir(objects / folder)):
                os.link(f"{objects}/{folder}/{name}", f"{store}/{folder}/{name}")


def _remove(place: Path) -> None:
    shutil.rmtree(place, ignore_errors=True)
    if place.parent.name == _BESIDE_OBJECTS:
        with contextlib.suppress(OSError):  # another session has links there
            place.parent.rmdir()
