"""The paths that a capsule must not read or change: its records, and all that the next launch or git will trust."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

from murmur.engines.build_context import build_files, copied_paths
from murmur.errors import MurError
from murmur.links import real_path, steps
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER, murmur_home
from murmur.manifest.capsule import LOCK_FILE, MANIFEST_FILE, Capsule
from murmur.manifest.document import Document, parse_document
from murmur.manifest.model import driver_config
from murmur.manifest.variables import ENV_FILE
from murmur.secrets import Secrets
from murmur.trace.writer import BLOBS_FOLDER, TRACE_FILE
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.hidden import HIDE_KEY, hidden_matches
from murmur.workspace.layout import LOGS_FOLDER, SKILLS_FOLDER, Layout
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
    level: ProtectionLevel
    reserved: bool = False  # if it is absent, it cannot be created
    visible_content: bytes = b""  # what a hidden file seems to hold
    is_link: bool = False  # no mount can cover one, so it is watched and put back


def private_paths(capsule: Capsule, secrets: Secrets, workdir: Path | None = None) -> list[Path]:
    """The paths that must not be copied into an image, since they hold secrets or records. `workdir` is the user's."""
    holds_key = _holds_secrets(capsule.document, secrets)
    tops = {folder.resolve() for folder in (capsule.folder, workdir) if folder}
    paths = [
        *(top / name for top in tops for name in (ENV_FILE, SESSIONS_FOLDER, PROJECT_FOLDER)),
        *(path for top in tops for path in _git_configs(top / DOT_GIT)),
        *([capsule.folder.resolve() / capsule.document.path.name] if holds_key else []),
        *hidden_matches(capsule, tops),
    ]
    return [murmur_home(), *paths, *map(real_path, paths)]


def _git_configs(git_folder: Path) -> Iterator[Path]:
    """The config files of a repository, its worktrees and its submodules. A remote's URL or header may hold a token."""
    if os.path.isdir(git_folder):
        for pattern in ("config", "config.worktree", "worktrees/*/config.worktree", "modules/**/config"):
            yield from filter(Path.is_file, git_folder.glob(pattern))


def protected_paths(
    capsule: Capsule, layout: Layout, secrets: Secrets, also: Iterable[Path], *, awaits_apply: bool = False
) -> list[ProtectedPath]:
    """Lists the paths to protect in a session. `also` holds the launch inputs that the manifest does not name.

    With `awaits_apply`, no change reaches the workdir until the user has taken it, so a build may copy from there.
    """
    # A build has the network, so whatever it reads could be made to send the workdir anywhere.
    copied = (
        path for path in copied_paths(capsule) if not (awaits_apply and real_path(path).is_relative_to(layout.workdir))
    )
    inputs = (*named_files(capsule), *copied)
    filesystem = capsule.manifest.capabilities.filesystem
    return [
        *_beside_the_manifest(capsule, secrets),
        *(ProtectedPath(path, ProtectionLevel.READ_ONLY, reserved=True) for path in inputs),
        *(ProtectedPath(path.absolute(), ProtectionLevel.READ_ONLY) for path in also),
        *(
            ProtectedPath(layout.workdir / name, ProtectionLevel.READ_ONLY, reserved=True)
            for name in filesystem.read_only
        ),
        *(ProtectedPath(layout.folder / name, ProtectionLevel.READ_ONLY) for name in RECORDS),
        *([ProtectedPath(layout.folder / SKILLS_FOLDER, ProtectionLevel.READ_ONLY)] if layout.has_skills else ()),
        *(ProtectedPath(folder, ProtectionLevel.READ_ONLY) for folder in _skill_folders(capsule, layout)),
        *(_in_user_folder(layout) if layout.has_user_folder else ()),
        *_in_mounts(capsule),
        *_hidden_by_pattern(capsule, layout),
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
    yield from _env_file(folder / ENV_FILE)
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


def _env_file(path: Path) -> Iterator[ProtectedPath]:
    is_virtualenv = os.path.isfile(path / "pyvenv.cfg") or os.path.isdir(path / "conda-meta")
    level = ProtectionLevel.PINNED if is_virtualenv else ProtectionLevel.HIDDEN
    return _through_links(ProtectedPath(path, level, reserved=True))


def _hidden_by_pattern(capsule: Capsule, layout: Layout) -> Iterator[ProtectedPath]:
    """The matches of `sandbox.hide`. Like `.env`, they are hidden in the workdir and beside the manifest."""
    sandbox, beside = capsule.manifest.sandbox, capsule.folder.resolve()
    workdir = [layout.workdir] if layout.has_user_folder else []
    sources = [real_path(capsule.path(mount.source)) for mount in sandbox.mounts]
    shown = [*workdir, *sources]
    is_beside_shown = any(beside.is_relative_to(each) or each.is_relative_to(beside) for each in shown)
    tops = [*workdir, *([beside] if is_beside_shown else [])]
    # The host's folders under the volumes are hidden whole, and are often the largest.
    for path in hidden_matches(capsule, tops, sandbox.volumes if set(tops) == set(workdir) else ()):
        target = real_path(path)
        for needed in (layout.cwd, *sources):
            if needed.is_relative_to(target) and not os.path.islink(path):
                problem = f"matches {path}, but the sandbox is to be given {needed}"
                raise capsule.error("E-CAP-002", HIDE_KEY, problem, "narrow the pattern")
        # A link may lead to what the sandbox needs, as a package's cacert.pem does to the system's.
        if any(target.is_relative_to(each) for each in shown) and not any(
            each.is_relative_to(target) for each in (layout.cwd, *sources)
        ):
            yield from _through_links(ProtectedPath(path, ProtectionLevel.HIDDEN))


def _through_links(protected: ProtectedPath) -> Iterator[ProtectedPath]:
    """Protects what a path leads to, and each link on the way there."""
    path, links, has_end = protected.path, set(), True
    try:
        for step in filter(os.path.islink, steps(path)):
            links.add(step)
    except OSError:  # a loop
        has_end = False
    level = ProtectionLevel.READ_ONLY if has_end else ProtectionLevel.PINNED
    yield from (ProtectedPath(link, level, is_link=True) for link in links)
    if has_end:
        yield replace(protected, path=real_path(path))


def named_files(capsule: Capsule) -> Iterator[Path]:
    """The files that the manifest names, and that the next launch will read."""
    manifest = capsule.manifest
    names = [artifact.source for artifact in manifest.artifacts]
    if inference := manifest.inference:
        script = driver_config(capsule).get("script") if inference.is_scripted else None
        names += [inference.system_prompt_file, inference.compaction.system_prompt_file, script]
    yield from (capsule.path(name) for name in names if isinstance(name, str))
    yield from build_files(capsule)


def _skill_folders(capsule: Capsule, layout: Layout) -> Iterator[Path]:
    """The folders of the local skills, all of which the next launch will read. One that is the workdir stays open."""
    for artifact in capsule.manifest.artifacts:
        if artifact.runtime == "skill" and artifact.source:
            from murmur.artifacts.skills import own_folder

            folder = own_folder(capsule.path(artifact.source), capsule.folder)
            if folder and not layout.cwd.is_relative_to(real_path(folder)):
                yield folder


def _in_user_folder(layout: Layout) -> Iterator[ProtectedPath]:
    workdir = layout.workdir
    yield ProtectedPath(workdir / PROJECT_FOLDER, ProtectionLevel.HIDDEN)
    yield ProtectedPath(workdir / SESSIONS_FOLDER, ProtectionLevel.HIDDEN)
    yield ProtectedPath(workdir / MANIFEST_FILE, ProtectionLevel.READ_ONLY, reserved=True)
    yield ProtectedPath(workdir / "rig.yaml", ProtectionLevel.READ_ONLY)  # it may name commands to run on the host
    for folder in {workdir, layout.cwd}:
        yield from _env_file(folder / ENV_FILE)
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
