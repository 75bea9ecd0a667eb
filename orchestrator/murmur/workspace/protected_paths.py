"""The paths that a capsule must not read or change: its records, and all that the next launch or git will trust."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from murmur.engines.build_context import IGNORE_FILE, copied_paths
from murmur.errors import MurError
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER, murmur_home
from murmur.manifest.capsule import LOCK_FILE, MANIFEST_FILE, Capsule
from murmur.manifest.document import Document, parse_document
from murmur.manifest.model import driver_config
from murmur.manifest.variables import ENV_FILE
from murmur.secrets import Secrets
from murmur.trace.writer import BLOBS_FOLDER, TRACE_FILE
from murmur.workspace.layout import LOGS_FOLDER, Layout
from murmur_sandbox import protocol

RECORDS = (TRACE_FILE, BLOBS_FOLDER, LOGS_FOLDER)


class ProtectionLevel(IntEnum):
    """How strongly a path is protected. Each level includes those before it."""

    PINNED = 1  # cannot be renamed, removed or replaced
    READ_ONLY = 2
    HIDDEN = 3


@dataclass(frozen=True)
class ProtectedPath:
    """A host path, and the protection that it needs in the sandbox."""

    path: Path
    guard: ProtectionLevel
    reserved: bool = False  # if it is absent, it cannot be created
    visible_content: bytes = b""  # what a hidden file seems to hold


def private_paths(capsule: Capsule, secrets: Secrets) -> list[Path]:
    """The paths that must not be copied into an image, since they hold secrets or records."""
    holds_key = _holds_secrets(capsule.document, secrets)
    names = (ENV_FILE, SESSIONS_FOLDER, PROJECT_FOLDER, *([capsule.document.path.name] if holds_key else []))
    return [murmur_home(), *(capsule.folder.resolve() / name for name in names)]


def protected_paths(capsule: Capsule, layout: Layout, secrets: Secrets, also: Iterable[Path]) -> list[ProtectedPath]:
    """Lists the paths to protect in a session. `also` holds the launch inputs that the manifest does not name."""
    filesystem = capsule.manifest.capabilities.filesystem
    return [
        *_beside_the_manifest(capsule, secrets),
        *(ProtectedPath(path, ProtectionLevel.READ_ONLY, reserved=True) for path in _named_files(capsule)),
        *(ProtectedPath(path.absolute(), ProtectionLevel.READ_ONLY) for path in also),
        *(
            ProtectedPath(layout.workdir / name, ProtectionLevel.READ_ONLY, reserved=True)
            for name in filesystem.read_only
        ),
        *(ProtectedPath(layout.folder / name, ProtectionLevel.READ_ONLY) for name in RECORDS),
        *(_in_user_folder(layout) if layout.has_user_folder else ()),
        *_in_mounts(capsule),
        ProtectedPath(layout.cwd, ProtectionLevel.PINNED, reserved=True),
        ProtectedPath(murmur_home(), ProtectionLevel.HIDDEN),
        *([ProtectedPath(capsule.sessions, ProtectionLevel.HIDDEN)] if capsule.sessions else ()),
    ]


def own_code() -> list[Path]:
    """The folders where `mur` itself is installed, which may well be the project's virtual environment."""
    packages = [sys.modules.get("murmur_cli"), sys.modules["murmur"], protocol]
    return [
        Path(sys.prefix).resolve(),
        *(Path(str(each.__file__)).parent.resolve() for each in packages if each),
    ]


def _beside_the_manifest(capsule: Capsule, secrets: Secrets) -> Iterator[ProtectedPath]:
    manifest, folder = capsule.document.path.absolute(), capsule.folder
    if _holds_secrets(capsule.document, secrets):
        yield ProtectedPath(
            manifest, ProtectionLevel.HIDDEN, visible_content=_masked(capsule.document, secrets).encode()
        )
    yield ProtectedPath(manifest, ProtectionLevel.READ_ONLY, reserved=True)  # `mur exec` runs without one
    yield ProtectedPath(folder / LOCK_FILE, ProtectionLevel.READ_ONLY, reserved=True)
    yield _env_file(folder / ENV_FILE)
    for name in (SESSIONS_FOLDER, PROJECT_FOLDER):
        yield ProtectedPath(folder / name, ProtectionLevel.HIDDEN, reserved=True)


def _holds_secrets(document: Document, secrets: Secrets) -> bool:
    return secrets.found_in_text(document.text) or secrets.found_in_json(document.data)


def _masked(document: Document, secrets: Secrets) -> str:
    """The manifest's text with its secrets masked.

    If escapes would let a secret through, it is only the masked values, as JSON.
    """
    text = secrets.mask(document.text)
    with suppress(MurError):  # a mask in the middle of a value may spoil the YAML
        if not secrets.found_in_json(parse_document(text, document.path).data):
            return text
    return json.dumps(secrets.mask_json(document.data), indent=2) + "\n"


def _env_file(path: Path) -> ProtectedPath:
    is_virtualenv = (path / "pyvenv.cfg").is_file() or (path / "conda-meta").is_dir()
    return ProtectedPath(path, ProtectionLevel.PINNED if is_virtualenv else ProtectionLevel.HIDDEN, reserved=True)


def _named_files(capsule: Capsule) -> Iterator[Path]:
    """The files that the manifest names, and that the next launch will read."""
    manifest = capsule.manifest
    names = [artifact.source for artifact in manifest.artifacts]
    if inference := manifest.inference:
        script = driver_config(capsule).get("script") if inference.is_scripted else None
        names += [inference.system_prompt_file, inference.compaction.system_prompt_file, script]
    yield from (capsule.path(name) for name in names if isinstance(name, str))
    if manifest.sandbox.dockerfile:
        dockerfile = capsule.path(manifest.sandbox.dockerfile)
        # A build has the network, so whatever it reads could be made to send the workdir anywhere.
        yield from (dockerfile, dockerfile.with_name(IGNORE_FILE), *copied_paths(dockerfile))


def _in_user_folder(layout: Layout) -> Iterator[ProtectedPath]:
    workdir = layout.workdir
    yield ProtectedPath(workdir / PROJECT_FOLDER, ProtectionLevel.HIDDEN)
    yield ProtectedPath(workdir / SESSIONS_FOLDER, ProtectionLevel.HIDDEN)
    yield ProtectedPath(workdir / MANIFEST_FILE, ProtectionLevel.READ_ONLY, reserved=True)
    yield ProtectedPath(workdir / "rig.yaml", ProtectionLevel.READ_ONLY)  # it may name commands to run on the host
    for folder in {workdir, layout.cwd}:
        yield _env_file(folder / ENV_FILE)
        yield ProtectedPath(folder / ".git", ProtectionLevel.READ_ONLY, reserved=True)
    if workdir.name.startswith("ses_"):  # going on in the folder of an earlier session
        yield from (ProtectedPath(workdir / name, ProtectionLevel.HIDDEN) for name in RECORDS)


def _in_mounts(capsule: Capsule) -> Iterator[ProtectedPath]:
    for mount in capsule.manifest.sandbox.mounts:
        source = capsule.path(mount.source)
        # If it could be swapped for a link, the next launch would mount whatever that named.
        yield ProtectedPath(source, ProtectionLevel.PINNED)
        if mount.writable:
            yield ProtectedPath(source / ".git", ProtectionLevel.READ_ONLY)
