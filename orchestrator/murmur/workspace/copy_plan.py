"""Decides which of a session's folders are copies, and takes those through the session."""

import asyncio
import threading
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

from murmur.engines.contract import Bind, Mount
from murmur.errors import Notice, Notify
from murmur.file_names import has_other_spelling
from murmur.progress import working
from murmur.threads import in_thread, wait_uninterrupted
from murmur.workspace.protection import Protection

if TYPE_CHECKING:
    from murmur.workspace.copies.mounted import MountedCopy, WorkingCopy

IGNORES_CASE = "its disk ignores case, so no mount can protect a path in it"


def escapes_mounts(view: Bind, mounts: Sequence[Mount]) -> bool:
    """Whether another spelling of a name in this view would lead past the mount that hides or protects it."""
    guards = (each for each in mounts if view.target in each.target.parents)
    paths = [each.target.relative_to(view.target) for each in guards if view.writable or not isinstance(each, Bind)]
    steps = {step for path in paths for step in (path, *path.parents[:-1])}
    return any(has_other_spelling(view.source / step) for step in steps)


class CopyPlan:
    """The copies of one session. Their code is slow to load, so it is imported with the first."""

    def __init__(self, session_id: str, protection: Protection, max_bytes: int, notify: Notify) -> None:
        self.working: list[WorkingCopy] = []
        self._all: list[MountedCopy] = []
        self._session_id, self._protection, self._max_bytes = session_id, protection, max_bytes
        self._notify = notify

    def has(self, view: Bind) -> bool:
        return any(view in copy.views for copy in self._all)

    def add_temporary(self, view: Bind, held: ExitStack, left_out: Collection[Path] = ()) -> "MountedCopy":
        """Plans a copy from which nothing comes back."""
        from murmur.workspace.copies.folder import PrivateCopy
        from murmur.workspace.copies.mounted import MountedCopy

        place = PrivateCopy.temporary(self._session_id)
        copy = MountedCopy(view.source, place, [view], [*self._protection.hidden, *left_out], held)
        self._all.append(copy)
        return copy

    def add_working(
        self,
        folder: Path,
        views: Sequence[Bind],
        held: ExitStack,
        protected: Collection[Path],
        *,
        forced_by: str | None,
        left_out: Collection[Path] = (),
        parent: "WorkingCopy | None" = None,
    ) -> "WorkingCopy":
        """Plans a copy whose changes can come back. One that is `forced_by` some reason is applied unasked."""
        from murmur.workspace.copies.mounted import ApplyPolicy, WorkingCopy

        if forced_by:
            message = f"working in a copy of {folder}, since {forced_by}"
            self._notify(Notice("note", message, "the changes reach the folder when each task ends"))
        policy = ApplyPolicy(protected, self._protection.placeholders, self._max_bytes, applies=bool(forced_by))
        copy = WorkingCopy(folder, self._session_id, views, [*self._protection.hidden, *left_out], held, policy, parent)
        self._all.append(copy)
        self.working.append(copy)
        return copy

    def redirect(self, mounts: Sequence[Mount]) -> list[Mount]:
        return [reduce(lambda each, copy: copy.redirect(each), self._all, mount) for mount in mounts]

    async def make(self) -> None:
        """Makes the copies. If it is cancelled, it returns only when nothing writes to them any more."""
        stop = threading.Event()
        for copy in self._all:
            making = asyncio.create_task(in_thread(partial(copy.make, self._notify, stop)))
            try:
                await asyncio.shield(making)
            except asyncio.CancelledError:
                stop.set()
                await wait_uninterrupted(making)
                raise

    async def apply_forced(self) -> None:
        """Applies the copies that stand for work in place. What stays behind is told when the session ends."""
        for copy in (each for each in self.working if each.policy.applies):
            notices = await self._take_back(copy)
            for notice in () if copy.is_applied else notices:
                self._notify(notice)

    async def finalize(self) -> list[Notice]:
        """Takes each copy's changes back, and returns what to tell the user."""
        return [notice for copy in self.working for notice in await self._take_back(copy)]

    async def _take_back(self, copy: "WorkingCopy") -> list[Notice]:
        with working(self._notify, f"collecting the changes to {copy.original}"):
            return await in_thread(copy.take_back)
