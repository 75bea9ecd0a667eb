"""A session's work in its private copy, for whoever runs more in that copy than the agent."""

from pathlib import Path

from murmur.workspace.copies.apply import remove_if_spent, update_work
from murmur.workspace.copies.collect import collect_work
from murmur.workspace.copies.folder import PrivateCopy
from murmur.workspace.snapshots import restore
from murmur.workspace.snapshots.comparison import between
from murmur.workspace.snapshots.history import open_history
from murmur.workspace.snapshots.line_counts import LineCounts, count_lines
from murmur.workspace.snapshots.snapshot import Change


class CopyWork:
    """Keeps what is written between `pause` and `resume` out of a session's changes.

    Each method blocks, and raises MurError. No process may be running in the sandbox meanwhile.
    """

    def __init__(self, workdir: Path, session_id: str) -> None:
        self._workdir, self._session_id = workdir, session_id
        self._copy = PrivateCopy.of(workdir, session_id)
        self._at_pause: list[Change] | None = None
        self._at_resume: list[Change] | None = None

    def pause(self) -> None:
        self._at_pause = self._collect()

    def resume(self) -> None:
        """What is written from now on counts again, as when the session's end mends git's filtered files."""
        self._at_resume = self._collect()

    def finish(self, *, keep_copy: bool) -> tuple[list[str], LineCounts]:
        """Takes back what was written in the pause. Call it once the session has ended.

        Returns the files that remain changed, and the size of their changes.
        """
        with open_history(self._workdir, self._session_id) as history:
            assert history.record.copy
            later = history.changes() if self._at_resume is None else self._at_resume
            if self._at_pause is not None and (steps := between(later, self._at_pause)):
                if self._copy.is_complete:
                    restore.apply(history.store, self._copy.files, steps)
                    update_work(history)
                    remove_if_spent(history)
                else:  # every change was taken back in the pause, so the copy has gone as spent
                    history.save(copy=history.record.copy._replace(work=history.store.put_value(self._at_pause)))
            if not keep_copy:
                self._copy.discard()
                history.save(copy=history.record.copy._replace(is_settled=True))
            changes = history.changes()
            return sorted(each.path for each in changes if not each.is_folder), count_lines(history.store, changes)

    def _collect(self) -> list[Change]:
        with open_history(self._workdir, self._session_id) as history:
            collect_work(history)
            return history.changes()
