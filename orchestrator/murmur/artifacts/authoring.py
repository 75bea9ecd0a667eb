"""`mur build` and `mur publish`."""

import os
from pathlib import Path

from murmur.artifacts.archive import pack, read_archive
from murmur.artifacts.builtin import BUILT_IN
from murmur.artifacts.folder import read_folder
from murmur.artifacts.identity import archive_name
from murmur.artifacts.install import check_usable
from murmur.artifacts.manifest import ArtifactManifest
from murmur.artifacts.package import wasm_error
from murmur.artifacts.skills import wrap_skill
from murmur.artifacts.store import global_store
from murmur.disk import replace_file
from murmur.errors import MurError, Notify, io_error
from murmur.manifest.capsule import MANIFEST_FILE
from murmur.manifest.document import read_document
from murmur.manifest.validation import validate


def build(source: Path, output: Path | None, notify: Notify, *, bare_skill: bool) -> Path:
    """Builds an artifact's archive, and returns its path.

    `output` is a file or a folder; by default the archive goes beside its source.
    """
    folder = source.parent if os.path.isfile(source) else source
    package = wrap_skill(source, notify) if bare_skill else read_folder(folder, notify)
    _refuse_built_in(package.manifest)
    if package.is_wasm:
        raise wasm_error(package.manifest)
    path = output or folder
    if os.path.isdir(path) or path.suffix != ".zip":
        path /= archive_name(package.manifest.name, package.manifest.version)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, pack(package))
    except OSError as error:
        raise io_error(error, f"write {path}") from None
    return path


def publish(path: Path | None) -> ArtifactManifest:
    """Puts an archive in the global store.

    A folder, by default the current one, stands for the archive that `build` made of it.
    """
    path = path or Path()
    if os.path.isdir(path):
        own = validate(ArtifactManifest, read_document(path / MANIFEST_FILE, "name the archive: `mur publish FILE`"))
        path /= archive_name(own.name, own.version)
    archive, store = read_archive(path, "`mur build` makes it"), global_store()
    manifest = archive.package.manifest
    _refuse_built_in(manifest)
    check_usable(archive)
    if store.intact_copy(manifest.name, manifest.version):
        raise store.conflict_error(archive)
    store.put(archive, overwrite=False)
    return manifest


def _refuse_built_in(manifest: ArtifactManifest) -> None:
    if manifest.name in BUILT_IN:
        raise MurError("E-BLD-001", f"{manifest.name} is built in, so no other copy would be used", "rename yours")
