"""`mur install`: gathers and checks every archive first, and only then changes the store and the lock."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from murmur.artifacts.archive import Archive, read_archive
from murmur.artifacts.builtin import BUILT_IN
from murmur.artifacts.identity import ANY_PLATFORM, checked_name, checked_version, sandbox_platform, version_in
from murmur.artifacts.lock import Lock, editing_lock, read_lock
from murmur.artifacts.package import wasm_error
from murmur.artifacts.registry import checked_repo
from murmur.artifacts.resolve import check_entry, collect_errors, read_local
from murmur.artifacts.store import global_store, stores
from murmur.disk import remove_temp_files
from murmur.errors import MurError, MurErrors, Notice, Notify
from murmur.manifest.capsule import Capsule
from murmur.manifest.fields import InvalidValueError

if TYPE_CHECKING:
    from murmur.artifacts.sources import Sources

GITHUB_PREFIX = "github:"


@dataclass(frozen=True)
class InstallResult:
    """What `mur install` did about one artifact."""

    label: str
    state: Literal["installed", "present", "built-in", "local"]


_Found = Archive | InstallResult  # the latter has nothing to store


class Installer:
    """Installs artifacts into a project's store, and pins them in its lock.

    With `project` None it fills the global store, and no lock or project's config has a say.
    """

    def __init__(self, project: Path | None, notify: Notify) -> None:
        self._project = project
        self._notify = notify
        self._stores = stores(project) if project else [global_store()]
        self._sources: Sources | None = None

    def install_declared(self, capsule: Capsule) -> list[InstallResult]:
        """Installs every artifact that the capsule declares, or none if any fails."""
        found: list[_Found] = []
        errors: list[MurError] = []
        for index, entry in enumerate(capsule.manifest.artifacts):
            with collect_errors(capsule, ("artifacts", index), errors):
                if entry.name in BUILT_IN:
                    found.append(InstallResult(entry.name, "built-in"))
                elif entry.mcp:
                    found.append(InstallResult(entry.name, "local"))
                elif entry.source:
                    read_local(capsule, entry, self._notify)
                    found.append(InstallResult(entry.name, "local"))
                else:
                    archive = self._find(checked_name(entry.name), checked_version(entry.version))
                    check_entry(entry, archive.package)
                    found.append(archive)
            if errors and errors[-1].code == "E-REG-006":  # the server would fail the rest in the same way
                break
        if errors:
            raise MurErrors(errors)
        return self._commit(found)

    def install(self, reference: str, capsule: Capsule | None) -> list[InstallResult]:
        """Installs a `name[@version]`, a `github:owner/repo@tag` or a file.

        `capsule` supplies the version of a bare name.
        """
        entries = capsule.manifest.artifacts if capsule and self._project else []
        declared = {entry.name: entry.version for entry in entries if not entry.source and not entry.mcp}
        try:
            found = list(self._gather(reference, declared))
        except InvalidValueError as rule:
            raise MurError(rule.code, f"cannot install {reference}: {rule}", rule.hint) from None
        results = self._commit(found)
        for manifest in (each.package.manifest for each in found if isinstance(each, Archive)):
            if declared.get(manifest.name, manifest.version) != manifest.version:
                message = f"the lock now pins {manifest.label}, but the manifest declares {declared[manifest.name]}"
                self._notify(Notice("warning", message, "change the manifest, or run `mur install` to go back"))
        return results

    def close(self) -> None:
        if self._sources:
            self._sources.close()

    def _gather(self, reference: str, declared: dict[str, str]) -> Iterator[_Found]:
        if reference.startswith(GITHUB_PREFIX):
            yield from self._whole_release(reference.removeprefix(GITHUB_PREFIX))
        elif reference.endswith(".zip") or reference.startswith((".", "/")):
            yield _unless_built_in(read_archive(Path(reference), "`mur build` makes an archive"))
        else:
            name, at, version = reference.partition("@")
            if name in BUILT_IN:
                yield InstallResult(name, "built-in")
            elif "/" in name:
                raise InvalidValueError("it is not a reference", "write name@version, github:owner/repo@tag or ./file")
            else:
                checked_name(name)
                version = version if at else declared.get(name) or self._default_version(name)
                yield _unless_built_in(self._find(name, checked_version(version)))

    def _whole_release(self, reference: str) -> Iterator[_Found]:
        repo, _, tag = reference.partition("@")
        if not tag.strip(".") or not tag.isprintable():
            raise InvalidValueError("it names no tag", "write github:owner/repo@tag")
        releases, assets = self._remote().release(checked_repo(repo), tag)
        usable: dict[str, _Found] = {}
        refusals = []
        for asset in assets:
            if name := next((name for name in BUILT_IN if version_in(asset.name, name)), None):
                usable[name] = InstallResult(name, "built-in")
                continue
            archive = releases.download(asset)
            manifest = archive.package.manifest
            if archive.package.is_wasm and manifest.name not in BUILT_IN:
                refusals.append(wasm_error(manifest))
            elif manifest.name in usable:
                message = f"the release {tag} of {repo} has two archives of {manifest.name}, and a lock pins one"
                raise MurError("E-REG-005", message, "configure the repository as a source, and install name@version")
            else:
                usable[manifest.name] = _unless_built_in(archive)
        if not usable:
            raise MurErrors(refusals)
        for refusal in refusals:
            self._notify(Notice("warning", f"{refusal.message}; it is left out"))
        yield from usable.values()

    def _default_version(self, name: str) -> str:
        if (lock := self._lock()) and name in lock.pins:
            return lock.pins[name].version
        held = [stored.version for stored in global_store().contents() if stored.name == name]
        return held[-1] if held else self._remote().newest_version(name)

    def _find(self, name: str, version: str) -> Archive:
        lock = self._lock()
        expected = lock.expected(name, version) if lock else None
        copies = filter(None, (store.intact_copy(name, version) for store in self._stores))
        archive = next((copy for copy in copies if expected in (None, copy.sha256)), None)
        archive = archive or self._remote().fetch(name, version)
        if lock:
            lock.verify(archive, name, version)  # before a byte of it is parsed
        archive.check_identity(name, version)
        return archive

    def _commit(self, found: list[_Found]) -> list[InstallResult]:
        archives = [each for each in found if isinstance(each, Archive)]
        results = [self._result_for(each) if isinstance(each, Archive) else each for each in found]
        if not self._project or not archives:
            self._store(archives)
            return results
        with editing_lock(self._project) as before:
            remove_temp_files(self._project, before.path.name)
            lock = before
            for archive in archives:
                lock = lock.with_pin(archive)
            lock.remove_placeholder()
            self._store(archives)
            if lock != before:
                lock.write()
        return results

    def _result_for(self, archive: Archive) -> InstallResult:
        store, manifest = self._stores[0], archive.package.manifest
        present = store.intact_copy(manifest.name, manifest.version)
        if present and present.sha256 == archive.sha256:
            return InstallResult(manifest.label, "present")
        if present and store.scope == "global":  # other projects' locks may pin what is there
            raise store.conflict_error(archive)
        return InstallResult(manifest.label, "installed")

    def _store(self, archives: list[Archive]) -> None:
        for archive in archives:
            self._stores[0].put(archive, overwrite=self._stores[0].scope == "project")

    def _lock(self) -> Lock | None:
        return read_lock(self._project) if self._project else None

    def _remote(self) -> "Sources":
        from murmur.artifacts.sources import Sources  # slow to load

        self._sources = self._sources or Sources(self._project, self._notify)
        return self._sources


def check_usable(archive: Archive) -> None:
    """Raises MurError if an archive is WASM, or is for another platform."""
    if archive.package.is_wasm:
        raise wasm_error(archive.package.manifest)
    if archive.platform not in (ANY_PLATFORM, sandbox_platform()):
        message = f"{archive.place} is for {archive.platform}, and sandboxes here are {sandbox_platform()}"
        raise MurError("E-REG-002", message, "use the archive for that platform")


def _unless_built_in(archive: Archive) -> _Found:
    if (name := archive.package.manifest.name) in BUILT_IN:
        return InstallResult(name, "built-in")
    check_usable(archive)
    return archive
