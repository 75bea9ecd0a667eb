"""A folder of installed archives: the project's, or the user's."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from murmur.artifacts.archive import Archive, read_archive
from murmur.artifacts.identity import ANY_PLATFORM, PLATFORMS, SUFFIX, version_order
from murmur.disk import lock_folder, write_new
from murmur.errors import MurError, io_error
from murmur.locations import PROJECT_FOLDER, murmur_home

Scope = Literal["project", "global"]

_STAGING = ".staging"
_OUTGOING = ".outgoing-"  # where a version waits while it is replaced; it counts until the new one is in


@dataclass(frozen=True)
class Stored:
    """One version of an artifact in a store."""

    name: str
    version: str
    scope: Scope
    folder: Path

    def describe(self) -> tuple[str, str]:
        """The artifact's runtime and platform, from the metadata beside its archive."""
        try:
            meta = json.loads(self._file(".meta.json").read_bytes())
            return str(meta["runtime"]), meta["platform"] if meta.get("platform") in PLATFORMS else ANY_PLATFORM
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return "unknown", ANY_PLATFORM

    def read(self) -> Archive:
        """Reads the archive. Raises MurError unless it still has the hash that it was stored with."""
        try:
            archive = read_archive(self._file(SUFFIX))
            is_intact = self._file(".sha256").read_bytes().split()[:1] == [archive.sha256.encode()]
        except (MurError, OSError):
            is_intact = False
        if not is_intact:
            hint = f"run `mur install{' -g' if self.scope == 'global' else ''} {self.name}@{self.version}` again"
            raise MurError("E-REG-002", f"{self.folder} is damaged: its archive and its hash do not agree", hint)
        return replace(archive, platform=self.describe()[1])

    def _file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}-{self.version}{suffix}"


@dataclass(frozen=True)
class ArtifactStore:
    """A folder of installed archives, with a subfolder for each name and version."""

    root: Path
    scope: Scope

    def find(self, name: str, version: str) -> Stored | None:
        folders = (self.root / name / version, _outgoing(self.root / name / version))
        try:
            return next((Stored(name, version, self.scope, folder) for folder in folders if folder.is_dir()), None)
        except OSError as error:
            raise io_error(error, f"read {self.root}") from None

    def intact_copy(self, name: str, version: str) -> Archive | None:
        """The stored archive of this version, or None if it is absent or damaged."""
        stored = self.find(name, version)
        try:
            return stored.read() if stored else None
        except MurError:
            return None

    def contents(self) -> list[Stored]:
        """Everything in the store, by name and then from the oldest version to the newest."""
        held = {(path.parent.name, path.name.removeprefix(_OUTGOING)) for path in self.root.glob("[!.]*/*")}
        ordered = sorted(held, key=lambda each: (each[0], version_order(each[1]), each[1]))
        return [stored for name, version in ordered if (stored := self.find(name, version))]

    def put(self, archive: Archive, *, overwrite: bool) -> None:
        """Stores an archive atomically, so that readers see the whole of it or none.

        A damaged copy is always overwritten.
        """
        manifest = archive.package.manifest
        folder = self.root / manifest.name / manifest.version
        try:
            self._refuse_links(folder)
            self.root.mkdir(parents=True, exist_ok=True)
            with lock_folder(self.root):
                self._remove_leftovers(folder)  # after an install that was killed
                present = self.intact_copy(manifest.name, manifest.version)
                if present and present.sha256 == archive.sha256:
                    return
                if present and not overwrite:
                    raise self.conflict_error(archive)
                try:
                    self._swap_in(self._stage(archive), folder)
                finally:
                    self._remove_leftovers(folder)
        except OSError as error:
            raise io_error(error, f"write to {self.root}") from None

    def unfinished(self) -> Iterator[Path]:
        """Yields what a killed install has left.

        The store stays locked against installs until the next is asked for.
        """
        if (self.root / _STAGING).is_dir():
            with suppress(BlockingIOError), lock_folder(self.root, wait=False):
                yield from self.root.glob(_STAGING)

    def conflict_error(self, archive: Archive) -> MurError:
        manifest = archive.package.manifest
        hint = f"give it a new version, or remove {self.root / manifest.name / manifest.version}"
        return MurError("E-REG-003", f"{manifest.label} is already in the {self.scope} store", hint)

    def _refuse_links(self, folder: Path) -> None:
        """Refuses a symlink in a project's store.

        A cloned project could bring one, to have an install replace a folder elsewhere.
        """
        if self.scope == "project":
            for path in (self.root.parent, self.root, folder.parent, folder):
                if path.is_symlink():
                    raise MurError("E-IO-003", f"cannot install through {path}: it is a symbolic link", "remove it")

    def _stage(self, archive: Archive) -> Path:
        manifest, staging = archive.package.manifest, self.root / _STAGING
        staging.mkdir()
        meta = manifest.model_dump(include={"name", "version", "runtime", "description"})
        for suffix, data in (
            (SUFFIX, archive.data),
            (".sha256", archive.sha256.encode()),
            (".meta.json", json.dumps(meta | {"platform": archive.platform}, indent=2).encode()),
        ):
            write_new(staging / f"{manifest.name}-{manifest.version}{suffix}", data)
        return staging

    def _swap_in(self, staging: Path, folder: Path) -> None:
        folder.parent.mkdir(exist_ok=True)
        if folder.exists():
            folder.rename(_outgoing(folder))
        staging.rename(folder)

    def _remove_leftovers(self, folder: Path) -> None:
        shutil.rmtree(self.root / _STAGING, ignore_errors=True)
        if folder.exists():
            shutil.rmtree(_outgoing(folder), ignore_errors=True)


def _outgoing(folder: Path) -> Path:
    return folder.with_name(_OUTGOING + folder.name)


def global_store() -> ArtifactStore:
    return ArtifactStore(murmur_home() / "artifacts", "global")


def stores(project: Path) -> list[ArtifactStore]:
    """The project's store and the global one, in the order that they are searched.

    In the home folder, the two are one.
    """
    root, shared = project / PROJECT_FOLDER / "artifacts", global_store()
    return [shared] if project.resolve() == Path.home().resolve() else [ArtifactStore(root, "project"), shared]
