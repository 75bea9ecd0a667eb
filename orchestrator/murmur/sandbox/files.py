"""File calls on a session's sandbox. Each acts as a user of the sandbox, inside it, and is one event of the trace."""

import errno
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

from murmur.engines.command import Writer
from murmur.engines.contract import Bind
from murmur.errors import MurError
from murmur.sandbox.file_records import Record, data_records, file_records
from murmur.sandbox.host_files import HostFiles
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.transfer import get, put, put_exactly
from murmur.trace.events import FileTransfer
from murmur.trace.recorder import Scope, elapsed_ms
from murmur.workspace.layout import WORKSPACE
from murmur_sandbox.programs.files import DATA, ERROR, FILE, FOLDER, HEADER, LINK, SKIPPED


class Files:
    """Reads and writes a sandbox's files. A relative path is from its working folder. Errors are OSError."""

    def __init__(self, sandbox: RecordedSandbox, scope: Scope, user: str | None = None) -> None:
        self._sandbox = sandbox
        self._scope = scope
        self._user = sandbox.choose_user(user)
        workspace = sandbox.workspace
        self._host = HostFiles(sandbox.layout, workspace.protection, workspace.unwritable, sandbox.notify)

    async def read(self, path: str, max_bytes: int, write: Writer) -> None:
        async def pass_on(record: Record) -> None:
            moved.count(record.tag, len(record.detail))
            if moved.size > max_bytes:
                raise too_large(max_bytes, inside)
            if record.tag == DATA:
                await write(record.detail)

        with self._recording("read", path) as (inside, moved):
            await get(self._sandbox.runtime, inside, pass_on, folders=False, user=self._user)

    async def write(self, path: str, content: AsyncIterable[bytes]) -> None:
        async def records() -> AsyncIterator[bytes]:
            for each in file_records("", b""):
                yield moved.counted(each)
            async for piece in content:
                for each in data_records(piece):
                    yield moved.counted(each)

        with self._recording("write", path) as (inside, moved):
            await put(self._sandbox.runtime, inside, records(), user=self._user)

    async def upload(self, source: Path, target: str) -> None:
        with self._recording("upload", target) as (inside, moved):
            target_here = self._on_host(inside)
            self._refuse(target_here == self._host.real_path(source), source, inside)
            with self._host.reading(source, target_here) as records:
                await put(self._sandbox.runtime, inside, map(moved.counted, records), user=self._user)

    async def download(self, source: str, target: Path) -> None:
        def write(record: Record) -> None:
            moved.count(record.tag, len(record.detail))
            extractor.add(record)

        sandbox = self._sandbox
        with self._recording("download", source) as (inside, moved):
            source_here = self._on_host(inside)
            self._refuse(bool(source_here and self._host.real_path(target).is_relative_to(source_here)), target, inside)
            room = sandbox.capsule.manifest.capabilities.resources.workdir_max_bytes
            with self._host.writing(target, room) as extractor:
                await get(sandbox.runtime, inside, write, folders=True, user=self._user)

    async def upload_records(self, records: AsyncIterable[Record], target: str) -> None:
        """An upload whose source is on another machine."""
        with self._recording("upload", target) as (inside, moved):
            encoded = (moved.counted(each.encoded) async for each in records)
            await put(self._sandbox.runtime, inside, encoded, user=self._user)

    async def download_records(self, source: str, write: Writer) -> None:
        """A download whose target is on another machine."""
        with self._recording("download", source) as (inside, moved):
            runtime = self._sandbox.runtime
            await get(runtime, inside, lambda each: write(moved.counted(each.encoded)), folders=True, user=self._user)

    async def fill_workspace(self, records: AsyncIterable[Record], errors: dict[str, str], most_errors: int) -> None:
        """Lays a keeper's records over the working folder. `errors` gets the reason for each name that is refused."""

        def on_error(reply: Record) -> None:
            if len(errors) < most_errors:
                errors[reply.name.partition("/")[2]] = str(reply.as_error("").strerror).lower()

        async def entries() -> AsyncIterator[bytes]:
            async for each in records:
                if each.tag == DATA or (each.tag in (FOLDER, FILE, LINK) and each.name != WORKSPACE.name):
                    yield moved.counted(each.encoded)
                elif each.tag in (ERROR, SKIPPED):  # of the sandbox that this is a fork of
                    on_error(each if each.tag == ERROR else each._replace(detail=b"EFBIG"))

        with self._recording("upload", str(WORKSPACE)) as (_, moved):
            await put_exactly(self._sandbox.runtime, entries(), on_error)

    def _on_host(self, inside: str) -> Path | None:
        """Where the host has a path of the sandbox, if that lies in a folder which both share."""
        place = Path(os.path.normpath(inside))
        above = (mount for mount in self._sandbox.filesystem.mounts if place.is_relative_to(mount.target))
        mount = max(above, key=lambda each: len(each.target.parts), default=None)
        is_shared = not self._sandbox.file_sync
        return mount.source / place.relative_to(mount.target) if is_shared and isinstance(mount, Bind) else None

    def _refuse(self, overlaps: bool, path: Path, inside: str) -> None:
        """A copy onto itself does nothing, and one into itself would never end."""
        if overlaps:
            where = f"{self._on_host(inside)} is the sandbox's {os.path.normpath(inside)}"
            raise OSError(errno.EINVAL, f"The target lies in the source, since {where}", str(path))

    @contextmanager
    def _recording(self, operation: str, path: str) -> Iterator[tuple[str, "_Moved"]]:
        """Gives the absolute path in the sandbox. A transfer that fails or is cancelled is recorded too."""
        inside, moved, began = os.path.join(self._sandbox.filesystem.cwd, path), _Moved(), time.monotonic()
        problem: str | None = "it was cut short"
        try:
            yield inside, moved
            problem = None
        except (OSError, MurError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            raise
        finally:
            self._scope.record(
                FileTransfer(
                    operation=operation,
                    path=inside,
                    user=self._user,
                    files=moved.files,
                    size_bytes=moved.size,
                    duration_ms=elapsed_ms(began),
                    error=problem,
                )
            )


def too_large(max_bytes: int, path: str) -> OSError:
    return OSError(errno.EFBIG, f"File is over max_bytes, which is {max_bytes:,}", path)


class _Moved:
    """What a transfer has carried so far."""

    files = size = 0

    def count(self, tag: bytes, size: int) -> None:
        self.files += tag == FILE
        self.size += size if tag == DATA else 0

    def counted(self, encoded: bytes) -> bytes:
        self.count(*HEADER.unpack_from(encoded))
        return encoded
