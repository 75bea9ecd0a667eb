"""Reads an artifact from the files that its author edits."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

import yaml

from murmur.artifacts.manifest import ArtifactManifest
from murmur.artifacts.package import (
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
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.manifest.capsule import MANIFEST_FILE
from murmur.manifest.document import Document, Key, parse_document, read_document
from murmur.manifest.validation import unknown_keys, validate
from murmur.text import read_text

LEFT_OUT = (".env", ".git", ".murmur", "__pycache__", ".DS_Store")  # unless `requires_files` names them itself

_FRONT_MATTER = re.compile(r"(---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


def read_folder(folder: Path, notify: Notify) -> Package:
    """Reads an artifact's folder: the manifest, the payload, and whatever `requires_files` names."""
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
        return assemble(manifest, _read_files(folder, roots), str(folder))
    except OSError as error:
        raise io_error(error, f"read {error.filename or folder}") from None


def skill_file(source: Path) -> Path:
    """The path of a skill's text. `source` is that file, or a folder that holds skill.md in upper or lower case."""
    if not os.path.isdir(source):
        return source
    try:
        return max((path for path in source.iterdir() if path.name.lower() == SKILL_FILE), default=source / SKILL_FILE)
    except OSError as error:
        raise io_error(error, f"read {source}") from None


def wrap_skill(source: Path) -> Package:
    """Gives a bare SKILL.md a manifest, from its front matter and its folder's name."""
    path = skill_file(source)
    text = read_text(path)
    front, keys = _front_matter(path, text)
    data = {"name": path.resolve().parent.name, "version": "0.1.0", "runtime": "skill"} | keys
    manifest = validate(ArtifactManifest, Document(path, data, front))
    written = yaml.safe_dump(manifest.model_dump(exclude_unset=True), sort_keys=False, allow_unicode=True)
    return assemble(manifest, {MANIFEST_FILE: File(written.encode()), SKILL_FILE: File(text.encode())}, str(source))


def read_skill(source: Path, name: str, version: str, notify: Notify) -> Package:
    """Reads a bare skill that a capsule names as a `source`.

    Its text is what counts, so bad front matter only warns.
    """
    path = skill_file(source)
    text = read_text(path, hint="it is a path from the manifest's folder")
    try:
        description = str(_front_matter(path, text)[1].get("description", ""))
    except MurError as error:
        notify(Notice("warning", f"{error.message}; the skill has no description", error.hint))
        description = ""
    manifest = ArtifactManifest.model_construct(name=name, version=version, runtime="skill", description=description)
    return assemble(manifest, {SKILL_FILE: File(text.encode())}, str(source))


def _front_matter(path: Path, text: str) -> tuple[dict[Key, int], dict[str, object]]:
    """Parses a skill's front matter into the line of each key, and the values that a manifest can use."""
    match = _FRONT_MATTER.match(text)
    document = parse_document(match[1] if match else "", path)
    data = document.data if isinstance(document.data, dict) else {}
    return document.lines, {key: data[key] for key in ("name", "version", "description") if data.get(key) is not None}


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
