"""Finds, checks and reads the artifacts that a capsule declares, for a launch.

Archives, stores and the lock are imported only when they are needed, so that built-in artifacts cost a launch nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from murmur.artifacts.builtin import BUILT_IN, built_in
from murmur.artifacts.identity import checked_name, checked_version
from murmur.artifacts.manifest import ArtifactManifest
from murmur.artifacts.package import Package, wasm_error
from murmur.errors import MurError, MurErrors, Notify, io_error
from murmur.manifest.artifacts import Artifact
from murmur.manifest.capsule import MANIFEST_FILE, Capsule
from murmur.manifest.document import Key
from murmur.manifest.fields import InvalidValueError

if TYPE_CHECKING:
    from murmur.artifacts.archive import Archive
    from murmur.artifacts.lock import Lock


@dataclass(frozen=True)
class ResolvedArtifact:
    """A declared artifact that is ready to use: its entry in the manifest, where it was found, and its package."""

    key: Key  # of its entry, for `Capsule.error`
    entry: Artifact
    origin: Literal["built-in", "local", "project", "global"]
    package: Package
    sha256: str | None = None  # of an installed archive


def resolve_artifacts(capsule: Capsule, notify: Notify) -> tuple[ResolvedArtifact, ...]:
    """Resolves a capsule's artifacts, in the manifest's order. Raises MurErrors with every one that fails.

    Installed ones are checked against the lock, which is written if there is none. Call it before the session protects
    its inputs, which puts a placeholder at an absent lock's path.
    """
    if not any(map(needs_install, capsule.manifest.artifacts)):
        return _resolve_all(capsule, None, notify)[0]

    from murmur.artifacts.lock import editing_lock

    with editing_lock(capsule.folder) as lock:
        resolved, archives = _resolve_all(capsule, lock, notify)
        if not lock.exists:
            for archive in archives:
                lock = lock.with_pin(archive)
            lock.write()
    return resolved


def check_artifacts(capsule: Capsule, notify: Notify) -> None:
    """Raises as `resolve_artifacts` would, but writes no lock."""
    from murmur.artifacts.lock import read_lock

    has_installed = any(map(needs_install, capsule.manifest.artifacts))
    _resolve_all(capsule, read_lock(capsule.folder) if has_installed else None, notify)


def needs_install(entry: Artifact) -> bool:
    return entry.name not in BUILT_IN and not entry.source and not entry.mcp


@contextmanager
def collect_errors(capsule: Capsule, key: Key, errors: list[MurError]) -> Iterator[None]:
    """Adds a failure to `errors`, under the place of the entry that led to it."""
    try:
        yield
    except InvalidValueError as rule:
        errors.append(capsule.error(rule.code, key, str(rule), rule.hint))
    except OSError as error:
        unreadable = io_error(error, f"read {error.filename}")
        errors.append(capsule.error(unreadable.code, key, unreadable.message, unreadable.hint))
    except MurError as failure:
        found = failure.errors if isinstance(failure, MurErrors) else [failure]
        errors.extend(capsule.error(each.code, key, each.message, each.hint) for each in found)


def check_entry(entry: Artifact, package: Package) -> None:
    """Raises MurError unless the package can run here, and is what its entry says that it is."""
    manifest = package.manifest
    if manifest.name != entry.name:
        raise MurError("E-MAN-003", f"{entry.name} calls itself {manifest.name}", "use one name in both manifests")
    if package.is_wasm:
        raise wasm_error(manifest)
    if manifest.runtime != entry.runtime:
        problem = f"{manifest.label} is a {manifest.runtime}, not a {entry.runtime}"
        raise MurError("E-MAN-003", problem, f"write `runtime: {manifest.runtime}`")
    if manifest.binding == "on-stage":
        problem = f"{manifest.label} is an on-stage hook, and nothing is staged here"
        raise MurError("E-CAP-003", problem, "prepare the sandbox with sandbox.dockerfile or sandbox.setup")


def read_local(capsule: Capsule, entry: Artifact, notify: Notify) -> Package:
    """Reads an artifact from the `source` that its entry names."""
    from murmur.artifacts.folder import read_folder
    from murmur.artifacts.skills import read_skill

    source = capsule.path(entry.source or "")
    own_manifest = source / MANIFEST_FILE
    has_manifest = own_manifest.is_file() and not own_manifest.samefile(capsule.document.path)
    if entry.runtime == "skill" and not has_manifest:
        return read_skill(source, entry.name, entry.version, capsule.folder, notify)
    if source.suffix == ".wasm":
        raise MurError("E-RUN-008", f"{entry.name} is WASM, which does not run here", "use a native build")
    if not has_manifest:
        hint = f"a local {entry.runtime} is a folder with its own {MANIFEST_FILE}, and its program at bin/{entry.name}"
        raise MurError("E-IO-001", f"{source} is not an artifact's folder", hint)
    package = read_folder(source, notify)
    check_entry(entry, package)
    return package


def local_errors(capsule: Capsule, notify: Notify) -> list[MurError]:
    """The errors that a launch would raise for the artifacts that are read from a `source`."""
    errors: list[MurError] = []
    for index, entry in enumerate(capsule.manifest.artifacts):
        if entry.source and entry.name not in BUILT_IN:
            with collect_errors(capsule, ("artifacts", index), errors):
                read_local(capsule, entry, notify)
    return errors


def _resolve_all(
    capsule: Capsule, lock: "Lock | None", notify: Notify
) -> tuple[tuple[ResolvedArtifact, ...], list["Archive"]]:
    resolved, archives = [], []
    errors: list[MurError] = []
    for index, entry in enumerate(capsule.manifest.artifacts):
        key = ("artifacts", index)
        with collect_errors(capsule, key, errors):
            if entry.name in BUILT_IN:
                if entry.source:
                    notify(capsule.warning((*key, "source"), f"has no effect: {entry.name} is built in"))
                if entry.mcp:
                    raise MurError("E-MAN-003", f"{entry.name} is built in", "give the server another name")
                resolved.append(ResolvedArtifact(key, entry, "built-in", built_in(entry.name, entry.version)))
            elif entry.mcp:  # its program is the image's, so it has no files
                manifest = ArtifactManifest.model_construct(name=entry.name, version=entry.version)
                resolved.append(ResolvedArtifact(key, entry, "local", Package(manifest, {})))
            elif entry.source:
                resolved.append(ResolvedArtifact(key, entry, "local", read_local(capsule, entry, notify)))
            else:
                assert lock
                scope, archive = _read_installed(capsule, entry, lock)
                resolved.append(ResolvedArtifact(key, entry, scope, archive.package, archive.sha256))
                archives.append(archive)
    if errors:
        raise MurErrors(errors)
    return tuple(resolved), archives


def _read_installed(capsule: Capsule, entry: Artifact, lock: "Lock") -> tuple[Literal["project", "global"], "Archive"]:
    from murmur.artifacts.store import stores

    name, version = checked_name(entry.name), checked_version(entry.version)
    stored = next(filter(None, (store.find(name, version) for store in stores(capsule.folder))), None)
    if not stored:
        raise MurError("E-RUN-008", f"{name}@{version} is not installed", "run `mur install`")
    archive, expected = stored.read(), lock.expected(name, version)
    if lock.exists and not expected:
        problem = f"{lock.path} has no hash for {name}@{version} on this platform"
        raise MurError("E-RUN-003", problem, "run `mur install` to add it")
    if expected and expected != archive.sha256:
        problem = f"{archive.place} has the hash {archive.sha256}, but {lock.path} pins {expected}"
        raise MurError("E-RUN-003", problem, "run `mur install` to fetch the pinned copy")
    archive.check_identity(name, version)
    check_entry(entry, archive.package)
    return stored.scope, archive
