"""The `.mur.zip` format. An archive is never unpacked on the host: its files are read into memory."""

import hashlib
import io
import stat
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from murmur.artifacts.identity import split_platform
from murmur.artifacts.manifest import ArtifactManifest
from murmur.artifacts.package import LIMITS, MAX_BYTES, MAX_FILES, File, Package, assemble, is_safe_path
from murmur.errors import MurError
from murmur.manifest.capsule import MANIFEST_FILE
from murmur.manifest.document import parse_document
from murmur.manifest.validation import validate
from murmur.text import decode_text, read_capped

MAX_ARCHIVE_BYTES = MAX_BYTES + (16 << 20)  # with room for the headers, when nothing compresses
MAX_INDEX_BYTES = 8 << 20  # room for MAX_FILES of the longest paths, and their folders

_UNIX = 3  # the `create_system` under which an entry has a mode


class _IndexLimitedBuffer(io.BytesIO):
    """An archive's bytes, which refuse to serve an oversized index.

    zipfile reads the index in one call, and makes an object of each entry before any can be counted.
    """

    is_indexed = False

    def read(self, size: int | None = -1) -> bytes:
        if not self.is_indexed and size and size > MAX_INDEX_BYTES:
            raise zipfile.LargeZipFile
        return super().read(size)


@dataclass(frozen=True)
class Archive:
    """The bytes of a `.mur.zip`. They are not parsed until `package` is read, so their hash can be checked first."""

    data: bytes = field(repr=False)
    platform: str
    place: str  # what errors call it

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def package(self) -> Package:
        """The archive's manifest and files. Raises MurError if it is damaged, unsafe or too large."""
        source = _IndexLimitedBuffer(self.data)
        try:
            with zipfile.ZipFile(source) as archive:
                source.is_indexed = True
                # Asking for a length bounds the work, should an entry understate its size.
                files = {
                    entry.filename: File(archive.open(entry).read(entry.file_size + 1), _is_executable(entry))
                    for entry in self._checked(archive.infolist())
                }
        except zipfile.LargeZipFile:
            raise self._refusal(f"it lists too many files: {LIMITS}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError) as error:
            raise self._refusal(f"it is not a sound zip file ({error})") from None
        if MANIFEST_FILE not in files:
            raise self._refusal(f"it has no {MANIFEST_FILE} at its root")
        place = f"{self.place}/{MANIFEST_FILE}"
        document = parse_document(decode_text(files[MANIFEST_FILE].data, place), Path(place))
        return assemble(validate(ArtifactManifest, document), files, self.place)

    def check_identity(self, name: str, version: str) -> None:
        """Raises MurError unless the archive holds this name and version."""
        if (label := self.package.manifest.label) != f"{name}@{version}":
            raise self._refusal(f"it holds {label}, not {name}@{version}")

    def _checked(self, entries: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
        files = [entry for entry in entries if not entry.orig_filename.endswith("/")]
        if len(files) > MAX_FILES or sum(entry.file_size for entry in files) > MAX_BYTES:
            raise self._refusal(f"it expands too far: {LIMITS}")
        for entry in entries:
            name = entry.orig_filename
            if not is_safe_path(name.removesuffix("/")):
                raise self._refusal(f"the path {name!r} is not safe to unpack")
            if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise self._refusal(f"{name!r} is a link or a special file")
            # The other methods cannot be told to stop at a size.
            if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise self._refusal(f"{name!r} is encrypted, or compressed with something other than deflate")
        # In this order, whatever is below a path comes straight after it.
        for first, second in pairwise(sorted(entry.filename.split("/") for entry in files)):
            if second[: len(first)] == first:
                raise self._refusal(f"it holds {'/'.join(first)!r} twice")
        return files

    def _refusal(self, reason: str) -> MurError:
        return MurError("E-REG-002", f"{self.place} is refused: {reason}", "`mur build` makes a sound archive")


def _is_executable(entry: zipfile.ZipInfo) -> bool:
    return bool(entry.external_attr >> 16 & stat.S_IXUSR)


def read_archive(path: Path, hint: str | None = None) -> Archive:
    """Reads an archive's bytes from a file. `hint` is the fix to suggest if the file is missing."""
    data = read_capped(path, MAX_ARCHIVE_BYTES, hint)
    if len(data) > MAX_ARCHIVE_BYTES:
        raise MurError("E-REG-002", f"{path} is too large: {LIMITS}")
    return Archive(data, split_platform(path.name)[1], str(path))


def pack(package: Package) -> bytes:
    """Zips a package. No time, owner or umask gets in, so a rebuild of the same files keeps its hash."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, file in sorted(package.files.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX
            entry.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
            archive.writestr(entry, file.data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
