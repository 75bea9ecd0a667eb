"""Reads a bare skill: a SKILL.md with no manifest, and the files beside it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from murmur.artifacts.identity import SUFFIX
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
)
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.locations import murmur_home
from murmur.manifest.capsule import MANIFEST_FILE
from murmur.manifest.document import Document, Key, parse_document
from murmur.manifest.validation import validate
from murmur.text import read_text, shorten

_FRONT_MATTER = re.compile(r"(---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


def skill_file(source: Path) -> Path:
    """The path of a skill's text. `source` is that file, or a folder that holds skill.md in upper or lower case."""
    if not os.path.isdir(source):
        return source
    try:
        return max((path for path in source.iterdir() if path.name.lower() == SKILL_FILE), default=source / SKILL_FILE)
    except OSError as error:
        raise io_error(error, f"read {source}") from None


def own_folder(source: Path, project: Path | None = None) -> Path | None:
    """The folder that belongs to a skill, if its text is a SKILL.md and that is not at the top of a project or home."""
    folder = source if os.path.isdir(source) else source.parent if source.name.lower() == SKILL_FILE else None
    wider = (Path(os.path.realpath(each)) for each in (murmur_home(), project) if each)
    return folder if folder and not any(each.is_relative_to(os.path.realpath(folder)) for each in wider) else None


def wrap_skill(source: Path, notify: Notify) -> Package:
    """Gives a bare SKILL.md a manifest, from its front matter and its folder's name."""
    path = skill_file(source)
    text = read_text(path)
    front, keys = _front_matter(path, text)
    data = {"name": path.resolve().parent.name, "version": "0.1.0", "runtime": "skill"} | keys
    manifest = validate(ArtifactManifest, Document(path, data, front))
    written = yaml.safe_dump(manifest.model_dump(exclude_unset=True), sort_keys=False, allow_unicode=True)
    folder = own_folder(source, path.parent if os.path.lexists(path.with_name(MANIFEST_FILE)) else None)
    files = {MANIFEST_FILE: File(written.encode()), SKILL_FILE: File(text.encode())}
    return assemble(manifest, files | (other_files(folder, notify) if folder else {}), str(source))


def read_skill(source: Path, name: str, version: str, project: Path, notify: Notify) -> Package:
    """Reads a bare skill that the capsule in the folder `project` names as a `source`.

    Its text is what counts, so bad front matter only warns.
    """
    path = skill_file(source)
    text = read_text(path, hint="it is a path from the manifest's folder")
    try:
        description = str(_front_matter(path, text)[1].get("description", ""))
    except MurError as error:
        notify(Notice("warning", f"{error.message}; the skill has no description", error.hint))
        description = ""
    files = {SKILL_FILE: File(text.encode())}
    if folder := own_folder(source, project):
        files |= other_files(folder, notify)
    elif named := _named_beside(path, text):
        message = f"{path} names {shorten(', '.join(named), 300)}, but only its text goes with the skill"
        notify(Notice("warning", message, "put it in a folder of its own, as SKILL.md, with the files that it needs"))
    manifest = ArtifactManifest.model_construct(name=name, version=version, runtime="skill", description=description)
    return assemble(manifest, files, str(source))


def other_files(folder: Path, notify: Notify) -> dict[str, File]:
    """Reads the files beside a skill's text, and warns of those that cannot go with it.

    A link is followed only to another of these files: one that led outside could be made to name any secret.
    """
    real = folder.resolve()
    names = list(_names(real))
    files: dict[str, File] = {}
    wanted, left_out, size = {real / name for name in names}, [], 0
    for name in names:
        path = Path(os.path.realpath(real / name))
        try:
            status = path.stat()
            fits = len(files) < MAX_FILES - 2 and size + status.st_size < MAX_BYTES
            if fits and path in wanted and path.is_file() and is_safe_path(name):
                files[name] = File(path.read_bytes(), bool(status.st_mode & 0o100))
                size += status.st_size
                continue
        except OSError:
            pass
        left_out.append(name)
    if left_out:
        hint = f"a skill takes readable files, and links to other files of its own; {LIMITS}"
        notify(Notice("warning", f"left out of the skill in {folder}: {shorten(', '.join(left_out), 300)}", hint))
    return files


def _names(folder: Path) -> Iterator[str]:
    """Lists a skill's folder, without its text, its manifest, its own archives, and what is likely to hold secrets."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = sorted(name for name in folders if name not in LEFT_OUT)
        for name in sorted((*files, *links)):
            is_own = name.lower() in (SKILL_FILE, MANIFEST_FILE) or name.endswith(SUFFIX)
            is_private = name in LEFT_OUT or (name.startswith(".env.") and name != ".env.example")
            if not is_private and not (is_own and parent == str(folder)):
                yield str(Path(parent, name).relative_to(folder))


def _named_beside(path: Path, text: str) -> list[str]:
    """The files in the folder of a skill's text that it refers to by a Markdown link."""
    targets = set(re.findall(r"\]\((?!/)([^()\s#]{1,255})[)#]", text))
    return sorted(name for name in targets if os.path.isfile(path.parent / name))


def _front_matter(path: Path, text: str) -> tuple[dict[Key, int], dict[str, object]]:
    """Parses a skill's front matter into the line of each key, and the values that a manifest can use."""
    match = _FRONT_MATTER.match(text)
    document = parse_document(match[1] if match else "", path)
    data = document.data if isinstance(document.data, dict) else {}
    return document.lines, {key: data[key] for key in ("name", "version", "description") if data.get(key) is not None}
