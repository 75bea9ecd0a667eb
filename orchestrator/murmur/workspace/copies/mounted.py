"""The copies that a sandbox is given in place of host folders."""

import os
import shlex
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from murmur.engines.contract import Bind, Mount
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.file_names import name_list
from murmur.links import real_path
from murmur.locations import PROJECT_FOLDER
from murmur.progress import Work, working
from murmur.workspace.copies.apply import apply_work, is_spent, killed_sessions, note_inherited, refusals, update_work
from murmur.workspace.copies.collect import IGNORED
from murmur.workspace.copies.folder import PrivateCopy, Start, StartEntry, identity
from murmur.workspace.copies.tree import Copied, TreeCopier
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.snapshots.history import History, open_history, take_first, take_over_first


class MountedCopy:
    """A copy of a host folder, which these views show in its place. It is removed when `held` is closed.

    The paths in `covered` are not copied, since other mounts take their place. It is empty until `make` is called.
    """

    def __init__(
        self, original: Path, place: PrivateCopy, views: Sequence[Bind], covered: Collection[Path], held: ExitStack
    ) -> None:
        self.original, self.views = original, views
        self._place = place
        self.path = self._place.files
        self._covered = _relative(covered, original)
        self._parts = _outermost(_relative([view.source for view in views], original))
        try:
            self._place.create(held)
        except OSError as error:
            raise io_error(error, f"create {self._place.folder}") from None
        held.callback(self._close)

    def redirect(self, mount: Mount) -> Mount:
        """Points a mount of one of its views at the copy."""
        if not isinstance(mount, Bind) or not any(mount.target.is_relative_to(view.target) for view in self.views):
            return mount
        if not mount.source.is_relative_to(self.original) or not (mount.source.is_dir() or mount.source.is_file()):
            return mount
        path = mount.source.relative_to(self.original)
        return mount if any(map(path.is_relative_to, self._covered)) else replace(mount, source=self.path / path)

    def make(self, notify: Notify, stop: threading.Event) -> None:
        """Copies the files. It blocks, and returns early once `stop` is set."""
        for _ in self._copy(self.original, notify, stop):
            pass

    def _copy(self, source: Path, notify: Notify, stop: threading.Event) -> Iterator[Copied]:
        copier = TreeCopier(source, self.path, self._covered)
        try:
            with working(notify, f"copying {self.original}", Work("file")) as work:
                for copied in (each for part in self._parts for each in copier.copy(part)):
                    if stop.is_set():
                        return
                    work.done += 1
                    yield copied
        except OSError as error:
            failure = io_error(error, f"copy {self.original} to {self._place.folder.parent}")
            hint = "`mur prune` removes old copies, and sandbox.hide keeps a large folder out of them"
            raise MurError(failure.code, failure.message, hint) from None
        if copier.unreadable:
            names = name_list([f"{path} ({why})" for path, why in copier.unreadable.items()])
            notify(Notice("warning", f"not in the copy of {self.original}: {names}"))

    def _close(self) -> None:
        self._place.discard()


@dataclass(frozen=True)
class ApplyPolicy:
    """What may come back from a copy, and when."""

    protected: Collection[Path]
    placeholders: Collection[Path]
    max_bytes: int
    applies: bool  # whether the changes are applied as each task ends, or wait for `mur apply`


class WorkingCopy(MountedCopy):
    """A copy whose changes can come back. It outlives its session for as long as it holds any that have not."""

    _is_spent = False

    def __init__(
        self,
        original: Path,
        session_id: str,
        views: Sequence[Bind],
        covered: Collection[Path],
        held: ExitStack,
        policy: ApplyPolicy,
        parent: "WorkingCopy | None" = None,
    ) -> None:
        """With a `parent`, it begins as that copy is now, and the parent's changes count as its own."""
        super().__init__(original, PrivateCopy.of(original, session_id), views, covered, held)
        self.is_applied = policy.applies
        self.changes = 0  # how many paths the session has changed, when it was last looked at
        self._session_id, self.policy, self._parent = session_id, policy, parent
        self._placeholders = _relative(policy.placeholders, original)
        # A scope that the user's folder lacks is new, and so is each placeholder above it.
        above = (each for each in self._placeholders if any(f"{part}/".startswith(f"{each}/") for part in self._parts))
        self._parts = _outermost([*self._parts, *above])

    def make(self, notify: Notify, stop: threading.Event) -> None:
        if self._parent:
            take_over_first(self.original, self._session_id, self._parent._session_id)
            entries = self._inherit(self._parent, notify, stop)
        else:
            for killed in killed_sessions(self.original):
                message = f"{killed} was killed, and {self.original} lacks its work"
                notify(Notice("warning", message, f"{self._apply_command(killed)} brings that in"))
            # The snapshot comes first, so that an edit of the user's in between is a conflict, and is not overwritten.
            excluded = {*self._covered, DOT_GIT, *(os.path.join(part, DOT_GIT) for part in self._parts)}
            with working(notify, f"taking a snapshot of {self.original}"):
                take_first(self.original, self._session_id, excluded, in_copy=True)
            entries = {
                path: StartEntry(copy.st_mode, identity(copy), [original.st_size, original.st_mtime_ns])
                for path, original, copy in self._copy(self.original, notify, stop)
                if path not in self._placeholders
            }
        if stop.is_set():
            return
        paths = (
            form for path in self.policy.protected for form in (real_path(path.parent) / path.name, real_path(path))
        )
        protected = sorted({PROJECT_FOLDER, *self._covered, *_relative(paths, self.original)})
        limits = self.policy.max_bytes, _fixed_file_mode(self.original)
        start = Start(str(self.original), self._parts, protected, [*self._placeholders], *limits, entries)
        try:
            self._place.save(start)
        except OSError as error:
            raise io_error(error, f"write to {self._place.folder}") from None
        if self._parent:
            with open_history(self.original, self._session_id) as history:
                note_inherited(history)

    def take_back(self) -> list[Notice]:
        """Stores the session's changes, and applies them if the policy says so. It blocks. A failure is a warning."""
        if not self._place.is_complete:
            return []
        self._is_spent = False
        try:
            with open_history(self.original, self._session_id) as history:
                try:
                    notices = self._collect(history)
                finally:
                    self.changes = len(history.changes())
                self._is_spent = is_spent(history)
                return [*notices, *refusals(history)]
        except MurError as error:
            self.is_applied = False
            hint = f"its work is in {self.path}, and {self._apply_command(self._session_id)} tries again"
            return [Notice("warning", f"{self.original} lacks the session's changes: {error.message}", hint)]

    def _apply_command(self, session_id: str) -> str:
        return f"`mur apply {session_id[-8:]} --workdir {shlex.quote(str(self.original))}`"

    def _collect(self, history: History) -> list[Notice]:
        if not self.policy.applies:
            update_work(history)
            return []
        plan = apply_work(history, with_ignored=True, is_unasked=True)  # work in place would leave build outputs too
        self.is_applied = True
        if not (spared := sorted(path for path, why in plan.spared.items() if why == IGNORED)):
            return []
        message = f"you and the session both changed these caches or ignored files, and yours stay: {name_list(spared)}"
        return [Notice("note", message, f"{self._apply_command(self._session_id)} with --force takes the session's")]

    def _inherit(self, parent: "WorkingCopy", notify: Notify, stop: threading.Event) -> dict[str, StartEntry]:
        entries = parent._place.start().entries
        for path, original, copy in self._copy(parent.path, notify, stop):
            if path in entries and entries[path].matches(original):
                entries[path] = entries[path]._replace(status=identity(copy))
        return entries

    def _close(self) -> None:
        self._place.mark_closed()
        if self._is_spent or not self._place.is_complete:
            super()._close()


def _fixed_file_mode(folder: Path) -> int | None:
    """The mode that a folder shows for every file, if it keeps none, as on exFAT or on a Windows drive under WSL."""
    with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
        if (mode := os.fstat(file.fileno()).st_mode & 0o777) & ~0o600:
            return mode
    return None


def _relative(paths: Iterable[Path], folder: Path) -> set[str]:
    """Those of the paths that are at or below the folder, as text from there. The folder's own is empty."""
    return {"/".join(path.relative_to(folder).parts) for path in paths if path.is_relative_to(folder)}


def _outermost(paths: Collection[str]) -> list[str]:
    inside = {path for path in paths for other in paths if other != path and PurePosixPath(path).is_relative_to(other)}
    return sorted(set(paths) - inside)
