"""`murmur.lock`: the version and the hash of each installed artifact."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import yaml
from pydantic import AfterValidator, Field, model_validator

from murmur.artifacts.archive import Archive
from murmur.artifacts.identity import ANY_PLATFORM, sandbox_platform
from murmur.artifacts.manifest import Version
from murmur.disk import lock_folder, replace_file
from murmur.errors import MurError, MurErrors, io_error
from murmur.manifest.capsule import LOCK_FILE
from murmur.manifest.document import read_document
from murmur.manifest.fields import InvalidValueError, NonBlankText, OneOrMany, Section, duplicates, missing
from murmur.manifest.validation import validate
from murmur.placeholders import is_empty_folder

_REWRITE_HINT = f"restore {LOCK_FILE} from version control, or delete it and run `mur install`"


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise InvalidValueError("is not a SHA-256 hash", _REWRITE_HINT)
    return text.lower()


_Digest = Annotated[NonBlankText, AfterValidator(_digest)]


class _Hashes(Section):
    any: _Digest | None = None
    wasm: _Digest | None = None  # what version 1 calls `any`
    platforms: dict[str, _Digest] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        self.at_most_one("any", "wasm", "platforms")
        if not (self.any or self.wasm or self.platforms):
            raise missing("any", example="<hash>")
        return self


class _Entry(Section):
    name: NonBlankText
    resolved_version: Version
    sha256: _Hashes


class _LockFile(Section):
    lock_version: Literal[1, 2]
    artifacts: OneOrMany[_Entry] = Field(default_factory=list)

    @model_validator(mode="after")
    def _pins_each_once(self) -> Self:
        for index, name in duplicates(entry.name for entry in self.artifacts):
            raise InvalidValueError(f"{name} is pinned twice", _REWRITE_HINT, key=("artifacts", index))
        return self


@dataclass(frozen=True)
class Pin:
    """The version of one artifact that the lock requires, and its archive's hashes."""

    version: str
    hashes: Mapping[str, str]  # by platform


@dataclass(frozen=True)
class Lock:
    """The contents of a project's `murmur.lock`. If there is no such file, it has no pins and `exists` is False."""

    path: Path
    pins: Mapping[str, Pin]
    exists: bool

    def expected(self, name: str, version: str) -> str | None:
        """The hash that this version must have on this machine, if the lock says."""
        hashes = self._hashes(name, version)
        return hashes.get(ANY_PLATFORM) or hashes.get(sandbox_platform())

    def verify(self, archive: Archive, name: str, version: str) -> None:
        """Raises MurError if the lock pins another hash for this version."""
        if (expected := self.expected(name, version)) not in (None, archive.sha256):
            problem = f"{archive.place} has the hash {archive.sha256}, but {self.path} pins {expected}"
            raise MurError("E-REG-005", problem, f"if you trust the change, remove the lock's entry for {name}")

    def with_pin(self, archive: Archive) -> "Lock":
        """A copy that pins this archive.

        Another version replaces a pin; other contents under the same version raise MurError.
        """
        manifest = archive.package.manifest
        self.verify(archive, manifest.name, manifest.version)
        if self.expected(manifest.name, manifest.version):
            return self
        others = self._hashes(manifest.name, manifest.version)
        hashes = {**others, sandbox_platform() if others else archive.platform: archive.sha256}
        return replace(self, pins={**self.pins, manifest.name: Pin(manifest.version, hashes)})

    def remove_placeholder(self) -> None:
        """Removes the placeholder that a session left at an absent lock's path.

        Raises MurError if that session still runs.
        """
        if is_empty_folder(self.path):
            try:
                with lock_folder(self.path, wait=False):
                    self.path.rmdir()
            except FileNotFoundError:
                pass
            except BlockingIOError:
                message = f"cannot write {self.path}: a running session holds its place, so that none can be planted"
                raise MurError("E-RUN-003", message, "let that session end, and try again") from None

    def write(self) -> None:
        entries = [
            {
                "name": name,
                "resolved_version": pin.version,
                "sha256": dict(pin.hashes)
                if ANY_PLATFORM in pin.hashes
                else {"platforms": dict(sorted(pin.hashes.items()))},
            }
            for name, pin in sorted(self.pins.items())
        ]
        self.remove_placeholder()
        replace_file(self.path, yaml.safe_dump({"lock_version": 2, "artifacts": entries}, sort_keys=False).encode())

    def _hashes(self, name: str, version: str) -> Mapping[str, str]:
        pin = self.pins.get(name)
        return pin.hashes if pin and pin.version == version else {}


def read_lock(project: Path) -> Lock:
    path = project / LOCK_FILE
    if is_empty_folder(path) or not os.path.lexists(path):
        return Lock(path, {}, exists=False)
    try:
        entries = validate(_LockFile, read_document(path)).artifacts
    except MurError as failure:
        errors = failure.errors if isinstance(failure, MurErrors) else [failure]
        raise MurErrors([MurError("E-RUN-003", error.message, _REWRITE_HINT) for error in errors]) from None
    pins = {}
    for entry in entries:
        universal = entry.sha256.any or entry.sha256.wasm
        pins[entry.name] = Pin(
            entry.resolved_version, {ANY_PLATFORM: universal} if universal else entry.sha256.platforms
        )
    return Lock(path, pins, exists=True)


@contextmanager
def editing_lock(project: Path) -> Iterator[Lock]:
    """Yields the project's lock, which no other `mur` changes until the block ends."""
    try:
        with lock_folder(project):
            yield read_lock(project)
    except OSError as error:
        raise io_error(error, f"write {project / LOCK_FILE}") from None
