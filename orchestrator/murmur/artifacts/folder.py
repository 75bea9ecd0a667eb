"""Reads an artifact from the files that its author edits."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from murmur.artifacts.manifest import ArtifactManifest
from murmur.artifacts.package import (
    LEFT_OUT,
    LIMITS,
    MAX_BYTES,
    MAX_FILES,
    SKILL_FILE,
    File,
    Package,
    assemble,
    is_safe_path,
    payload_path,
)
from murmur.artifacts.skills import other_files, skill_file
from murmur.errors import MurError, Notify, io_error
from murmur.manifest.capsule import MANIFEST_FILE
from murmur.manifest.document import read_document
from murmur.manifest.validation import unknown_keys, validate


def read_folder(folder: Path, notify: Notify) -> Package:
    """Reads an artifact's folder: the manifest, the payload, and whatever `requires_files` names.

    A skill that names none has all the files beside its text.
    """
    hint = "an artifact needs one, with its name and version; `mur build --skill` wraps a bare SKILL.md"
    document = read_document(folder / MANIFEST_FILE, hint)
    if ("inference",) in document.lines:
        message = f"{document.place(('inference',))}: this is a capsule's manifest, not an artifact's"
        raise MurError("E-BLD-003", message, "a capsule needs no build; name the folder of a tool, hook or skill")
    for warning in unknown_keys(ArtifactManifest, document):
        notify(warning)
    manifest = validate(ArtifactManifest, document)
    try:
        payload = skill_file(folder).name if manifest.runtime == "skill" else payload_path(manifest)
        roots = [MANIFEST_FILE, *([payload] if os.path.lexists(folder / payload) else [])]
        for index, written in enumerate(manifest.requires_files):
            place, name = document.place(("requires_files", index)), written.removeprefix("./").removesuffix("/")
            if not is_safe_path(name):
                hint = "write a relative path with no .., such as lib"
                raise MurError("E-BLD-002", f"{place}: {written!r} is not a path below the artifact's folder", hint)
            if os.path.lexists(folder / name):
                roots.append(name)
            elif name != SKILL_FILE or manifest.runtime != "skill":
                raise MurError("E-BLD-003", f"{place}: {folder / name} is not there", "create it, or remove the entry")
        files = _read_files(folder, roots)
        if manifest.runtime == "skill" and not manifest.requires_files:
            files |= other_files(folder, notify)
        return assemble(manifest, files, str(folder))
    except OSError as error:
        raise io_error(error, f"read {error.filename or folder}") from None


def _read_files(folder: Path, roots: list[str]) -> dict[str, File]:
    files: dict[str, File] = {}
    size = 0
    for root in roots:
        for parent in Path(root).parents[:-1]:
            _checked_status(folder / parent)
        for name, status in _walk(folder, root):
            if name not in files:
                size += status.st_size
                if size > MAX_BYTES or len(files) >= MAX_FILES:
                    raise MurError("E-BLD-002", f"{folder} is too large: {LIMITS}", "put large files in the image")
                files[name] = File((folder / name).read_bytes(), bool(status.st_mode & stat.S_IXUSR))
    return files


def _walk(folder: Path, name: str) -> Iterator[tuple[str, os.stat_result]]:
    if not is_safe_path(name):
        raise MurError("E-BLD-002", f"{str(folder / name)!r} is not a name that an archive can hold", "rename it")
    status = _checked_status(folder / name)
    if stat.S_ISREG(status.st_mode):
        yield name, status
        return
    for child in sorted(os.listdir(folder / name)):
        if child not in LEFT_OUT:
            yield from _walk(folder, f"{name}/{child}")


def _checked_status(path: Path) -> os.stat_result:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise MurError("E-BLD-002", f"{path} is a link or a special file", "put the file or folder itself there")
    return status
