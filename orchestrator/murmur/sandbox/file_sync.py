"""Keeps a session's folder in step with a Pod that has no storage. Only what a task needs crosses the channel."""

import asyncio
import contextlib
from functools import partial

from murmur.engines.runtime import RuntimeClient
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.file_names import name_list
from murmur.sandbox.file_records import Record, file_records
from murmur.sandbox.transfer import get, transfer
from murmur.threads import in_thread
from murmur.workspace.folder import SessionFolder
from murmur.workspace.layout import HOME_FOLDER, OUT_FOLDER, WORKSPACE, Layout
from murmur.workspace.trees import empty_tree
from murmur_sandbox.programs.files import DATA, ERROR, FILE, SKIPPED
from murmur_sandbox.programs.tree import Tree

MAX_OUT_BYTES = 64 << 20  # they are held in memory
MAX_OUT_FILES = 1000
SECONDS = 60
_KEEP = ".keep"  # an empty file of ours, which makes its folder exist


class FileSync:
    """Sends in what the host writes to the session's folder, and brings back what the sandbox writes to `out/`."""

    def __init__(self, runtime: RuntimeClient, folder: SessionFolder, layout: Layout, notify: Notify) -> None:
        self._workdir = layout.workdir
        self._runtime = runtime
        self._folder = folder
        self._inside = layout.inside(layout.folder)
        self._notify = notify
        self._waiting = {f"{name}/{_KEEP}": b"" for name in (HOME_FOLDER, OUT_FOLDER)}
        self._brought: set[str] = set()
        self._warnings: dict[str, None] = {}
        folder.on_write = self._written

    def take_warnings(self) -> list[str]:
        """What did not cross since the last call. They name no path of the host, so a task's caller may be told."""
        warnings, self._warnings = self._warnings, {}
        return list(warnings)

    async def deliver(self) -> None:
        """Sends what the host has written since the last time."""
        files, self._waiting = self._waiting, {}
        if not files:
            return
        refused: set[str] = set()
        records = (each for name, data in files.items() for each in file_records(name, data))
        try:
            async with asyncio.timeout(SECONDS):
                arguments = ["force-put", str(self._inside)]
                await transfer(self._runtime, arguments, lambda reply: refused.update({reply.name} & {*files}), records)
        except (MurError, TimeoutError):
            refused = set(files)
        if lost := [name for name in files if name in refused]:
            paths = name_list([f"{self._inside}/{name}" for name in lost])
            # Those at the top, such as task.md, are our own.
            self._warn(f"cannot write {paths} in the sandbox", for_caller=any("/" in name for name in lost))

    async def collect(self) -> None:
        """Brings `out/` back."""
        found = _Listing()
        try:
            async with asyncio.timeout(SECONDS):
                arguments = ["get-newest", f"{self._inside}/{OUT_FOLDER}", str(MAX_OUT_BYTES)]
                await transfer(self._runtime, arguments, found.add)
        except ValueError as error:
            self._warn(f"cannot bring all of out/ back from the sandbox: {error}")
        except (MurError, TimeoutError):
            self._warn("cannot bring all of out/ back from the sandbox: it cannot be read")
            return
        else:
            self._remove(self._brought - found.files.keys())
        unstored = [name for name, data in found.files.items() if not self._store(name, bytes(data))]
        for reason, names in (
            (f"out/ is over {MAX_OUT_BYTES >> 20} MiB", found.too_large),
            ("it is not a regular file that can be read", found.unreadable),
            ("it cannot be stored", unstored),
        ):
            if names:
                self._warn(f"left behind, since {reason}: {name_list([f'{OUT_FOLDER}/{name}' for name in names])}")

    async def copy_workspace(self, max_bytes: int) -> None:
        """Replaces the host's workdir with the sandbox's. That must be a folder apart from the session's records."""
        from murmur.sandbox.storage.changes import ChangeWriter  # only a fork needs it

        workdir, tree = self._workdir, Tree(lambda _: bytes(self._workdir))
        try:
            await in_thread(partial(empty_tree, workdir))  # a new folder would fail the check of its protection
            with contextlib.closing(ChangeWriter(tree, ["0"], (), (), 2 * max_bytes)) as writer:

                def add(record: Record) -> None:
                    if record.tag != SKIPPED:
                        writer.add(record._replace(name=f"0/{record.name}" if record.name else "0"))

                await get(self._runtime, str(WORKSPACE), add, folders=True)
                writer.finish()
            if writer.failure:
                raise writer.failure
        except OSError as error:
            raise io_error(error, f"copy {error.filename or WORKSPACE} from the sandbox") from None

    def _store(self, name: str, data: bytes) -> bool:
        """Returns whether the file could be written."""
        if name != _KEEP or data:
            try:
                self._folder.write(f"{OUT_FOLDER}/{name}", data)
            except MurError:
                return False
            self._brought.add(name)
        return True

    def _remove(self, names: set[str]) -> None:
        """By path, which is safe here: no sandbox sees this folder."""
        self._brought -= names
        for path in (self._folder.path / OUT_FOLDER / name for name in names):
            with contextlib.suppress(OSError):
                path.unlink()

    def _warn(self, message: str, *, for_caller: bool = True) -> None:
        self._notify(Notice("warning", message))
        if for_caller:
            self._warnings[message] = None

    def _written(self, name: str, data: bytes) -> None:
        if not name.startswith(f"{OUT_FOLDER}/"):
            self._waiting[name] = data


class _Listing:
    """The files of `out/` as they arrive, and the names of those that stay. `add` raises ValueError past a limit."""

    def __init__(self) -> None:
        self.files: dict[str, bytearray] = {}
        self.too_large: list[str] = []
        self.unreadable: list[str] = []
        self._data = bytearray()
        self._count = self._size = 0

    def add(self, record: Record) -> None:
        if record.tag == DATA:
            self._size += len(record.detail)
            self._data += record.detail
            if self._size > MAX_OUT_BYTES:
                raise ValueError(f"it sent over {MAX_OUT_BYTES >> 20} MiB")
            return
        self._count, self._data = self._count + 1, bytearray()
        if self._count > MAX_OUT_FILES + 1:  # with .keep
            raise ValueError(f"it holds more than {MAX_OUT_FILES:,} files")
        if record.tag == ERROR:
            self.unreadable.append(record.name)
        elif record.tag not in (FILE, SKIPPED) or not record.is_below_root:
            raise ValueError("a file has a name that is not safe")
        elif record.tag == FILE:
            self.files[record.name] = self._data
        else:
            self.too_large.append(record.name)
