"""Takes the snapshots of a session that works in place, and warns of what `mur undo` will not be able to do."""

from functools import partial
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.file_names import display_path
from murmur.manifest.capsule import Capsule
from murmur.progress import working
from murmur.text import shorten
from murmur.threads import in_thread
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.layout import Layout
from murmur.workspace.protected_paths import ProtectedPath, ProtectionLevel
from murmur.workspace.snapshots.history import open_history, running_near, take_first, take_last

MAX_NAMES_CHARACTERS = 500


class SessionSnapshots:
    """Takes the snapshots of a `--workdir` before and after a session. Create it while the placeholders are held."""

    def __init__(self, capsule: Capsule, layout: Layout, protected: list[ProtectedPath], notify: Notify) -> None:
        self._workdir = layout.workdir
        self._session_id = layout.session_id
        self._excluded = _excluded_paths(capsule, layout, protected)
        self._notify = notify
        self._has_first = False
        self._announced: set[str] = set()  # the sessions beside this one that the user has been told of

    async def before(self) -> None:
        """Takes the first snapshot.

        Raises MurError if it cannot, so that no capsule changes files that could not be restored.
        """
        with working(self._notify, f"taking a snapshot of {self._workdir}"):
            skipped = await in_thread(partial(take_first, self._workdir, self._session_id, self._excluded))
        self._has_first = True
        for session_id, workdir in (await in_thread(partial(running_near, self._workdir))).items():
            if session_id != self._session_id:
                self._warn_of(session_id, f"is running in {workdir}")
        if skipped:
            named = shorten(
                ", ".join(f"{display_path(path)} ({why})" for path, why in skipped.items()), MAX_NAMES_CHARACTERS
            )
            self._notify(Notice("warning", f"not in the snapshot, so `mur undo` cannot restore: {named}"))

    async def after(self) -> int:
        """Takes the last snapshot, and returns how many paths the session has changed. A failure is only a warning."""
        if not self._has_first:
            return 0
        try:
            with working(self._notify, f"taking a snapshot of {self._workdir}"):
                changes = await in_thread(partial(take_last, self._workdir, self._session_id))
            others = await in_thread(self._overlapping)
        except MurError as error:
            hint = "`mur changes` and `mur undo` will compare its start with the folder as it is then"
            self._notify(Notice("warning", f"there is no snapshot of the session's end: {error.message}", hint))
            return 0
        for session_id in others:
            self._warn_of(session_id, f"ran in {self._workdir} at the same time")
        if lost := [change.path for change in changes if not change.is_kept and not change.new]:
            message = "the session removed what is not in the snapshot, so `mur undo` cannot restore"
            names = shorten(", ".join(map(display_path, lost)), MAX_NAMES_CHARACTERS)
            self._notify(Notice("warning", f"{message}: {names}"))
        return sum(change.is_kept for change in changes)

    def _overlapping(self) -> list[str]:
        with open_history(self._workdir, self._session_id) as history:
            return history.overlapping()

    def _warn_of(self, session_id: str, what: str) -> None:
        if session_id not in self._announced:
            self._announced.add(session_id)
            message = (
                f"another session, {session_id}, {what}: each may overwrite or commit the other's edits,"
                " and `mur undo` cannot tell them apart"
            )
            self._notify(Notice("warning", message, "give each session its own folder, as `git worktree add` does"))


def _excluded_paths(capsule: Capsule, layout: Layout, protected: list[ProtectedPath]) -> set[str]:
    """The paths that snapshots exclude: records, secrets and volumes, which the capsule does not see; and `.git`."""
    paths: list[Path] = [
        *(each.path.resolve() for each in protected if each.level is ProtectionLevel.HIDDEN and each.path.exists()),
        *(layout.workdir / name for name in capsule.manifest.sandbox.volumes),
        *(folder / DOT_GIT for folder in (layout.workdir, layout.cwd)),
    ]
    return {str(path.relative_to(layout.workdir)) for path in paths if path.is_relative_to(layout.workdir)}
