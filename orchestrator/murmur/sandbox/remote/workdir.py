"""A user's folder, as a sandbox on a server works in it.

The workspace is the one that a Pod would get: a private copy without what is hidden, and a private git folder. A server
takes no mounts from a caller, so what they would show is sent as one tree. Changes come back only to the writable ones,
and from there they reach the user's folder as those of any copy do.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from murmur.engines.contract import Bind, Content, Mount
from murmur.errors import Notice, Notify, io_error
from murmur.file_names import name_list
from murmur.locations import PROJECT_FOLDER
from murmur.sandbox.file_records import Record, file_records, take_records
from murmur.sandbox.storage.changes import ChangeWriter
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.git.folder_setup import SANDBOX_GIT_ROOT
from murmur.workspace.layout import WORKSPACE
from murmur_sandbox.programs.files import DATA, FOLDER, record
from murmur_sandbox.programs.tree import Tree

# Where the history goes, since only the working folder can be written to. Git is told to overlook that folder.
_GIT_ROOT = WORKSPACE / PROJECT_FOLDER / "git"
_NAMING_GIT_ROOT = (b"config", b"objects/info/alternates")  # the files of a private git folder that name paths there
_MAX_REFUSED = 100


class SentFolder:
    """Turns a workspace's mounts into the records of one tree, and the changes to that tree back into theirs.

    A record's name is its path in the sandbox, from `/`.
    """

    def __init__(self, mounts: Sequence[Mount], notify: Notify) -> None:
        self._notify = notify
        self._mounts = {name: mount for mount in mounts if (name := _name_of(mount.target))}
        self._roots = {name: str(index) for index, name in enumerate(self._mounts)}
        self._refused: set[str] = set()
        self._told: set[str] = set()

    def records(self) -> Iterator[bytes]:
        """It blocks. Raises MurError."""
        unreadable: list[str] = []
        objects: set[bytes] = set()
        for name, mount in sorted(self._mounts.items()):
            if isinstance(mount, Content) and mount.data:
                yield from file_records(name, _relocated(mount.data), 0o444)
            elif isinstance(mount, Bind) and not _only_reserves_a_name(mount):
                yield from self._records_of(name, mount, objects, unreadable)
        if unreadable:
            self._notify(Notice("warning", f"not sent to the sandbox: {name_list(unreadable)}"))

    def writer(self, room: int) -> ChangeWriter:
        """What stores one set of changes, of at most `room` bytes. Give it each record as `routed` returns it."""
        binds = ((name, mount) for name, mount in self._mounts.items() if isinstance(mount, Bind) and mount.writable)
        sources = {self._roots[name]: mount.source for name, mount in binds}
        return ChangeWriter(Tree(lambda root: bytes(sources[root.decode()])), sources.keys(), (), (), room)

    def routed(self, change: Record) -> Record:
        """The change, under its name in the mount that it lies in. One that lies in no writable mount has no effect."""
        if change.tag == DATA:
            return change
        above = change.name
        while above and above not in self._mounts:
            above = above.rpartition("/")[0]
        mount = self._mounts.get(above)
        is_ours = not above or PurePosixPath("/", above).is_relative_to(_GIT_ROOT.parent)
        if not (isinstance(mount, Bind) and mount.writable) and not is_ours and len(self._refused) < _MAX_REFUSED:
            self._refused.add(above.partition("/")[2])
        return change._replace(name=self._roots.get(above, "none") + change.name.removeprefix(above))

    def warn(self, writer: ChangeWriter) -> None:
        """Names what a writer has left on the server, once each."""
        names = {root: name.partition("/")[2] for name, root in self._roots.items()}
        left = {f"{name} (it is protected)" for name in self._refused}
        for name, why in writer.left_behind.items():
            root, _, rest = name.partition("/")
            left.add(f"{os.path.join(names[root], rest)} ({why})")
        if new := sorted(left - self._told):
            self._notify(Notice("warning", f"left behind in the sandbox: {name_list(new)}"))
        self._told |= left

    def _records_of(self, top: str, mount: Bind, objects: set[bytes], unreadable: list[str]) -> Iterator[bytes]:
        below = (name for name in self._mounts if name.startswith(f"{top}/"))
        covered = {b"0" + os.fsencode(name.removeprefix(top)) for name in below}
        is_store = mount.target.is_relative_to(SANDBOX_GIT_ROOT) and mount.target.name.startswith("objects-")
        is_git_folder = mount.target.name == DOT_GIT or (mount.target.is_relative_to(SANDBOX_GIT_ROOT) and not is_store)
        tree = Tree(lambda _: bytes(mount.source))
        try:
            for name, status in tree.entries(b"0", covered):
                rest = name[1:]
                if is_store and not isinstance(status, OSError) and stat.S_ISREG(status.st_mode):
                    if (key := os.fsencode(mount.target.parent) + rest) in objects:  # a history is mounted twice
                        continue
                    objects.add(key)
                try:
                    if isinstance(status, OSError):
                        raise status
                    records = tree.read(name, status)
                    (first,) = take_records(bytearray(next(records)))
                except OSError as error:
                    unreadable.append(f"{mount.source}{os.fsdecode(rest)} ({error.strerror})")
                    continue
                if first.tag != FOLDER or top != WORKSPACE.name or rest:
                    yield first._replace(name=top + os.fsdecode(rest)).encoded
                if is_git_folder and rest[1:] in _NAMING_GIT_ROOT:
                    records = (
                        record(DATA, _relocated(each.detail)) for each in take_records(bytearray().join(records))
                    )
                yield from records
        except OSError as error:
            raise io_error(error, f"read {mount.source}") from None
        finally:
            tree.close()


def _name_of(target: PurePosixPath) -> str | None:
    """A mount's name in the tree. The session's own folder has none, since the server gives it one."""
    if target.is_relative_to(SANDBOX_GIT_ROOT):
        target = _GIT_ROOT / target.relative_to(SANDBOX_GIT_ROOT)
    elif not target.is_relative_to(WORKSPACE) or _GIT_ROOT.parent in target.parents:
        return None
    return str(target).removeprefix("/")


def _only_reserves_a_name(mount: Bind) -> bool:
    """Whether a mount is an empty folder that keeps a protected path from being made. On a server it would not."""
    is_guard = not mount.writable and mount.target.is_relative_to(WORKSPACE)
    with suppress(OSError):
        return is_guard and not os.listdir(mount.source)
    return False


def _relocated(text: bytes) -> bytes:
    return text.replace(bytes(SANDBOX_GIT_ROOT), bytes(_GIT_ROOT))
