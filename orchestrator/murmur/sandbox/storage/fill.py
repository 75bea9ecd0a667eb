"""Sends a sandbox's files to its storage, before it starts."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from murmur.engines.contract import Attachment, Stored
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.file_names import name_list
from murmur.progress import BYTES, Work, working
from murmur.sandbox.file_records import Record, file_records
from murmur.sandbox.storage.keeper import KeeperClient
from murmur.sandbox.storage.plan import Root, StoragePlan
from murmur.threads import in_thread
from murmur.workspace.trees import disk_usage
from murmur_sandbox.programs.files import ENTRY_BYTES, FOLDER, record
from murmur_sandbox.programs.storage import OWNER
from murmur_sandbox.programs.tree import HARD_LINK, Tree


class SentFiles:
    """The `Storage` of a plan. With an `owner`, the files are given to that uid and gid."""

    def __init__(self, plan: StoragePlan, owner: tuple[int, int] | None, notify: Notify) -> None:
        self.plan = plan
        self.sent_bytes = 0  # at least, as a keeper counts them
        self._owner = owner
        self._notify = notify

    async def size(self) -> int:
        return await in_thread(
            lambda: disk_usage(root.source for root in self.plan.roots.values() if isinstance(root.source, Path))
        )

    async def fill(self, keeper: Attachment) -> None:
        def refuse(answer: Record) -> None:
            raise io_error(answer.as_error(""), f"send {host_path(self.plan, answer.name)} to the sandbox")

        unreadable: list[str] = []
        with working(self._notify, "sending the files", Work(BYTES)) as work:
            await KeeperClient(keeper).ask((self._counted(each, work) for each in self._records(unreadable)), refuse)
        if unreadable:
            self._notify(Notice("warning", f"not sent to the sandbox: {name_list(unreadable)}"))

    def _counted(self, each: bytes, work: Work) -> bytes:
        work.done += len(each)
        self.sent_bytes += max(len(each), ENTRY_BYTES)
        return each

    def _records(self, unreadable: list[str]) -> Iterator[bytes]:
        # A daemon would follow a link on the way to a mount, so each must have been sent as a file or a folder.
        missing = {os.fsencode(mount.name) for mount in self.plan.mounts if isinstance(mount, Stored)}
        linked: dict[tuple[int, int], bytes] = {}  # a history may be mounted twice, as hard links
        for root in self.plan.roots.values():
            if isinstance(root.source, Path):
                yield from self._host_records(root, missing, linked, unreadable)
            else:
                missing.discard(root.name.encode())
                yield from _new_entry(root.name, root.source)
            for name, is_folder in root.empty.items():
                yield from _new_entry(name, None if is_folder else b"")
        if missing:
            path = host_path(self.plan, os.fsdecode(min(missing)))
            raise MurError("E-IO-001", f"cannot send {path} to the sandbox: it is no file or folder that can be read")
        if self._owner:
            yield from owner_records(self.plan, self._owner)

    def _host_records(
        self, root: Root, missing: set[bytes], linked: dict[tuple[int, int], bytes], unreadable: list[str]
    ) -> Iterator[bytes]:
        tree = host_tree(self.plan)
        try:
            for name, status in tree.entries(root.name.encode(), {*map(os.fsencode, root.left_out)}):
                try:
                    if isinstance(status, OSError):
                        raise status
                    inode = status.st_dev, status.st_ino
                    may_link = stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and not root.is_written
                    if may_link and inode in linked:
                        records = iter([record(HARD_LINK, name, linked[inode])])
                    else:
                        records = tree.read(name, status)
                    yield next(records)
                except OSError as error:
                    unreadable.append(f"{host_path(self.plan, os.fsdecode(name))} ({error.strerror})")
                    continue
                try:
                    yield from records
                except OSError as error:
                    raise io_error(error, f"read {host_path(self.plan, os.fsdecode(name))}") from None
                if may_link and b"/" in name:
                    linked.setdefault(inode, name)
                if not stat.S_ISLNK(status.st_mode):
                    missing.discard(name)
        finally:
            tree.close()


def owner_records(plan: StoragePlan, owner: tuple[int, int]) -> list[bytes]:
    """The requests that give all the files to a uid and a gid. A keeper that is not root has them already."""
    return [record(OWNER, name.encode(), b"%d %d" % owner) for name in plan.roots if owner != (0, 0)]


def host_tree(plan: StoragePlan) -> Tree:
    """The host's own files, by their names in the storage."""
    sources = {name.encode(): root.source for name, root in plan.roots.items()}
    return Tree({name: bytes(source) for name, source in sources.items() if isinstance(source, Path)}.__getitem__)


def host_path(plan: StoragePlan, name: str) -> str:
    """What to call a name of the storage in a message."""
    first, _, rest = name.partition("/")
    root = plan.roots.get(first)
    return str(root.source / rest) if root and isinstance(root.source, Path) else "a generated file"


def _new_entry(name: str, content: bytes | None) -> Iterator[bytes]:
    if content is None:
        yield record(FOLDER, os.fsencode(name), b"755")
    else:
        yield from file_records(name, content, 0o444)
