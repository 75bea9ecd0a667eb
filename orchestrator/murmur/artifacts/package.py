"""An artifact in memory: its manifest and its files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from murmur.artifacts.manifest import ArtifactManifest
from murmur.errors import MurError
from murmur.text import decode_text

SKILL_FILE = "skill.md"
MAX_FILES = 10_000
MAX_PATH = 512
MAX_BYTES = 256 << 20  # the files are held in memory, so that what was checked is what is used
LIMITS = f"an artifact may hold {MAX_FILES:,} files and {MAX_BYTES >> 20} MiB"
LEFT_OUT = (".env", ".git", ".murmur", "__pycache__", ".DS_Store")  # unless `requires_files` names them itself


@dataclass(frozen=True)
class File:
    """The bytes of one file in a package, and whether it is executable."""

    data: bytes = field(repr=False)
    executable: bool = False


@dataclass(frozen=True)
class Package:
    """An artifact in memory, whether it came from an archive or a folder, or is built in."""

    manifest: ArtifactManifest
    files: Mapping[str, File]  # by relative path, with forward slashes

    @property
    def is_wasm(self) -> bool:
        return self.manifest.implementation == "wasm"

    @property
    def payload(self) -> str:
        return payload_path(self.manifest)

    @property
    def skill_text(self) -> str:
        return decode_text(self.files[SKILL_FILE].data, f"{self.manifest.label}/{SKILL_FILE}")


def payload_path(manifest: ArtifactManifest) -> str:
    """The path of an artifact's main file: a skill's text, or the program of a tool or hook."""
    return SKILL_FILE if manifest.runtime == "skill" else f"bin/{manifest.name}"


def assemble(manifest: ArtifactManifest, found: Mapping[str, File], place: str) -> Package:
    """Makes a package of a manifest and its files, and checks that the payload is there.

    WASM is detected from the files, since Murmur's WASM artifacts need not declare it.
    """
    files, payload = dict(found), payload_path(manifest)
    if manifest.runtime == "skill":
        manifest = manifest.model_copy(update={"implementation": "native"})
        if spelled := next((path for path in sorted(files, reverse=True) if path.lower() == SKILL_FILE), None):
            files[SKILL_FILE] = files.pop(spelled)
            decode_text(files[SKILL_FILE].data, f"{place}/{spelled}")  # refused now, and not in a session
    elif payload in files and manifest.runtime != "driver":
        files[payload] = File(files[payload].data, executable=True)  # many zip tools drop the mode
    elif manifest.runtime == "driver" or any(path.endswith(".wasm") for path in files):
        manifest = manifest.model_copy(update={"implementation": "wasm"})
    if manifest.implementation == "native" and payload not in files:
        what = "text" if manifest.runtime == "skill" else "program"
        raise MurError("E-BLD-003", f"{place} has no {payload}", f"put the {manifest.runtime}'s {what} there")
    return Package(manifest, MappingProxyType(files))


def wasm_error(manifest: ArtifactManifest) -> MurError:
    if manifest.runtime == "driver":
        message = f"{manifest.label} is not a built-in driver, and WASM does not run here"
        return MurError("E-RUN-006", message, "murmur-driver-openai suits most servers")
    hint = f"use a build with `implementation: native` and its program at {payload_path(manifest)}"
    return MurError("E-RUN-008", f"{manifest.label} is WASM, which does not run here", hint)


def is_safe_path(path: str) -> bool:
    """Whether a relative path stays below its folder, on any system, and has one spelling."""
    parts = path.split("/")
    is_plain = path.isprintable() and len(path.encode()) <= MAX_PATH and "\\" not in path and path[1:2] != ":"
    return is_plain and all(part not in ("", ".", "..") for part in parts)
