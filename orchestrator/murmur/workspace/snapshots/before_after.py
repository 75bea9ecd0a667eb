"""The snapshots of a `--workdir`, on either side of the sandbox's life."""

from functools import partial
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.manifest.capsule import Capsule
from murmur.text import shorten
from murmur.threads import in_thread
from murmur.workspace.gitfiles import DOT_GIT
from murmur.workspace.layout import Layout
from murmur.workspace.protected_paths import Guard, Protected
from murmur.workspace.snapshots.history import take_first, take_last
from murmur.workspace.snapshots.patch import shown

MAX_NAMES_CHARACTERS = 500


class Snapshots:
    """Make it while the placeholders are held."""

    def __init__(self, capsule: Capsule, layout: Layout, protected: list[Protected], notify: Notify) -> None:
        self._workdir = layout.workdir
        self._session_id = layout.session_id
        self._excluded = _out_of_reach(capsule, layout, protected)
        self._notify = notify
        self._has_first = False

    async def before(self) -> None:
        """Raises MurError, rather than let a capsule loose on files that could not be brought back."""
        self._notify(Notice("progress", f"taking a snapshot of {self._workdir}"))
        skipped = await in_thread(partial(take_first, self._workdir, self._session_id, self._excluded))
        self._has_first = True
        if skipped:
            named = shorten(", ".join(f"{shown(path)} ({why})" for path, why in skipped.items()), MAX_NAMES_CHARACTERS)
            self._notify(Notice("warning", f"not in the snapshot, so `mur undo` cannot restore: {named}"))

    async def after(self) -> int:
        """How many paths the session has changed."""
        if not self._has_first:
            return 0
        try:
            changes = await in_thread(partial(take_last, self._workdir, self._session_id))
        except MurError as error:
            hint = "`mur changes` and `mur undo` will compare its start with the folder as it is then"
            self._notify(Notice("warning", f"there is no snapshot of the session's end: {error.message}", hint))
            return 0
        if lost := [change.path for change in changes if not change.is_kept and not change.new]:
            message = "the session removed what is not in the snapshot, so `mur undo` cannot restore"
            self._notify(Notice("warning", f"{message}: {shorten(', '.join(map(shown, lost)), MAX_NAMES_CHARACTERS)}"))
        return sum(change.is_kept for change in changes)


def _out_of_reach(capsule: Capsule, layout: Layout, protected: list[Protected]) -> set[str]:
    """Records, secrets and volumes, which the capsule does not see; and the user's repository."""
    paths: list[Path] = [
        *(each.path.resolve() for each in protected if each.guard is Guard.HIDDEN and each.path.exists()),
        *(layout.workdir / name for name in capsule.manifest.sandbox.volumes),
        *(folder / DOT_GIT for folder in (layout.workdir, layout.cwd)),
    ]
    return {str(path.relative_to(layout.workdir)) for path in paths if path.is_relative_to(layout.workdir)}
