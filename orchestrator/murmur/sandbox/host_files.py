"""The host's end of an upload or a download. A sandbox may be changing these folders, so no link is followed."""

import errno
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from murmur.errors import MurError, Notice, Notify
from murmur.links import stays_inside
from murmur.sandbox.file_records import Record
from murmur.text import shorten
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.layout import Layout
from murmur.workspace.protection import Protection
from murmur_sandbox.programs.files import DATA, ENTRY_BYTES, FILE, FOLDER, HEADER, LINK, SKIPPED, pack

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def resolve_own_links(path: Path, protection: Protection) -> Path:
    """Resolves the user's own links. Raises MurError for one that lies where a sandbox can write."""
    return [Path("/"), *protection.walk(path.absolute())][-1]


@contextmanager
def open_source(path: Path) -> Iterator[int]:
    """Opens the file or folder at a real path."""
    with _named(path), _open_folder(path.parent.parts[1:], create=False) as parent:
        fd = os.open(path.name or ".", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield fd
    finally:
        os.close(fd)


class HostFiles:
    """This machine's files, as one session's uploads read them and its downloads write them. Errors are OSError."""

    def __init__(self, layout: Layout, protection: Protection, unwritable: Collection[Path], notify: Notify) -> None:
        self._layout, self._protection, self._unwritable, self._notify = layout, protection, unwritable, notify

    def real_path(self, path: Path) -> Path:
        return resolve_own_links(path, self._protection)

    @contextmanager
    def reading(self, source: Path, target_here: Path | None = None) -> Iterator[Iterator[bytes]]:
        """Gives the records of a file or a folder. `target_here` is where the copy goes, if this machine sees that."""

        def records() -> Iterator[bytes]:
            try:
                for each in pack(fd, excluded=excluded):
                    if each.startswith(SKIPPED):
                        skipped.append(os.fsdecode(each[HEADER.size :]))
                    else:
                        yield each
            except OSError as error:
                name = os.fsdecode(error.filename) if isinstance(error.filename, bytes) else ""
                raise OSError(error.errno, error.strerror, str(source / name)) from None

        real = self.real_path(source)
        skipped: list[str] = []
        # The session's folder often lies in the folder that is uploaded, and the target in that.
        left_out = [path for path in (*self._records(), target_here) if path and path.is_relative_to(real)]
        excluded = {bytes(path.relative_to(real)) for path in left_out}
        with open_source(real) as fd:
            yield records()
        self._warn("pipes, sockets and devices were not uploaded", skipped)

    @contextmanager
    def writing(self, target: Path, room: int) -> Iterator["Extractor"]:
        """Gives what takes the records of a download, of at most `room` bytes."""
        protected = [*self._records(), *self._unwritable]
        with closing(Extractor(self.real_path(target), room, [*protected, *map(Path.resolve, protected)])) as extractor:
            yield extractor
            extractor.finish()
        self._warn("pipes, sockets, devices and links that lead outside were not downloaded", extractor.skipped)
        self._warn("the download left protected paths as they were", sorted(extractor.refused))

    def _records(self) -> list[Path]:
        """The folders of this session and of those beside it, or the one above if it holds nothing else."""
        layout, found = self._layout, []
        for above in (folder.parent for folder in (layout.folder, layout.trace_copy) if folder):
            sessions = list(above.glob("ses_*"))
            found += sessions + ([] if set(above.iterdir()) - {*sessions, above / ".gitignore"} else [above])
        return found

    def _warn(self, message: str, names: list[str]) -> None:
        if names:
            self._notify(Notice("warning", f"{message}: {shorten(', '.join(map(repr, names)), 500)}"))


class Extractor:
    """Writes the records of a download at a real path. A file appears whole or not at all, and never outside.

    The sandbox chooses the names below the target, so those may not enter `protected`, or a `.git` that exists.
    """

    def __init__(self, target: Path, room: int, protected: Iterable[Path] = ()) -> None:
        self.skipped: list[str] = []  # links that lead outside, and what is neither a file nor a folder
        self.refused: set[str] = set()  # the protected paths that the sandbox had files for
        self._target = target
        below = (path.relative_to(target) for path in protected if path.is_relative_to(target))
        self._is_protected = {path.as_posix().casefold(): True for path in below}  # a disk may ignore case
        self._room = room
        self._held = ExitStack()  # for the file that is being written
        self._open: tuple[BinaryIO, int, str, Path] | None = None  # it, its folder, its draft's name, and its path

    def add(self, record: Record) -> None:
        self._room -= len(record.detail) if record.tag == DATA else ENTRY_BYTES
        if self._room < 0:
            raise OSError(errno.EFBIG, "Over capabilities.resources.workdir_max_bytes", str(self._target))
        if record.tag == DATA:
            if self._open:
                with _named(self._open[3]):
                    self._open[0].write(record.detail)
            return
        self.finish()
        parts = record.name.split("/") if record.name else []
        if parts and not record.is_below_root:
            raise MurError("E-RUN-001", "the sandbox broke the protocol: it sent a file's name that is not safe")
        if protected := self._protected_part(parts):
            self.refused.add(protected)
            return
        path = self._target.joinpath(*parts)
        with _named(path):
            if record.tag == FOLDER:
                with _open_folder(path.parts[1:], create=True, mode=_mode(record.detail, 0o755) | 0o700):
                    pass
            elif record.tag == FILE:
                self._begin_file(path, _mode(record.detail, 0o644) | 0o400)
            elif record.tag == LINK and stays_inside(record.detail, len(parts) - 1):
                parent, draft = self._draft_beside(path)
                with self._held:
                    os.symlink(record.detail, draft, dir_fd=parent)
                    os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
            else:
                self.skipped.append(record.name)

    def finish(self) -> None:
        """Gives the last file its name."""
        if self._open:
            (file, parent, draft, path), self._open = self._open, None
            with self._held, _named(path):
                file.close()
                os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)

    def close(self) -> None:
        """Removes a file that is not finished."""
        with suppress(OSError):
            self._held.close()

    def _protected_part(self, parts: list[str]) -> str | None:
        """The protected path that a name lies in, if any."""
        for name in accumulate(parts, "{}/{}".format):
            key = name.casefold()
            if key.rpartition("/")[2] == DOT_GIT and key not in self._is_protected:
                self._is_protected[key] = os.path.lexists(self._target / name)
            if self._is_protected.get(key):
                return name
        return None

    def _begin_file(self, path: Path, mode: int) -> None:
        parent, draft = self._draft_beside(path)
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
        self._open = self._held.enter_context(open(fd, "wb")), parent, draft, path  # noqa: SIM115

    def _draft_beside(self, path: Path) -> tuple[int, str]:
        parent = self._held.enter_context(_open_folder(path.parent.parts[1:], create=True))
        draft = f".download-{os.urandom(8).hex()}"

        def remove() -> None:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)

        self._held.callback(remove)
        return parent, draft


def _mode(octal: bytes, default: int) -> int:
    try:
        return int(octal, 8) & 0o777  # never setuid
    except ValueError:
        return default


@contextmanager
def _open_folder(parts: tuple[str, ...], *, create: bool, mode: int = 0o777) -> Iterator[int]:
    """Opens a folder by the parts of its real path. `mode` is for the last of them, if that is made."""
    fd = os.open("/", _FOLDER)
    try:
        for depth, part in enumerate(parts, 1):
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, mode if depth == len(parts) else 0o777, dir_fd=fd)
            fd, above = os.open(part, _FOLDER, dir_fd=fd), fd
            os.close(above)
        yield fd
    finally:
        os.close(fd)


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """An error names the whole path, and not the part that was being opened."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
