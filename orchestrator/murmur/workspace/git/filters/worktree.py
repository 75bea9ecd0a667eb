"""Mends the filtered files that an agent's git left on disk in their stored form, as a checkout of old work does."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.workspace.git.files import DOT_GIT
from murmur.workspace.git.filters.attributes import Attributes, attribute_files
from murmur.workspace.git.filters.commands import LFS, FilterError, signature
from murmur.workspace.git.filters.session import FilteredFiles, has_signature
from murmur.workspace.git.nested_repos import is_dot_git
from murmur.workspace.git.program import GitError
from murmur.workspace.git.repository import File
from murmur.workspace.no_follow import WRITE, file_at, parent_of


def smudge_worktree(files: FilteredFiles, head: dict[str, File], since_ns: int) -> None:
    """Smudges each filtered file that the session wrote in its stored form, and reports those that it cannot mend.

    `head` holds the files of the commit that the agent ended on. Call it only once the sandbox is gone.
    """
    root = files.worktree
    if (
        not files.at_start.has_filters
        and not Attributes(files.repository, attribute_files(root, head), files.scratch).has_filters
    ):
        return
    written = list(_written_since(root, since_ns))
    now = Attributes(files.repository, attribute_files(root, [*written, *files.staged]), files.scratch)
    present = [path for path in {*written, *files.staged} if os.path.lexists(root / path)]
    covered = now.filters(present)
    for path, name in files.filters(present, files.at_start).items():
        if path not in covered:
            files.report_lost_filter(path, name)
    _find_moved(files, set(written) - covered.keys())
    filters = {path: files.moved[path] for path in written if path in files.moved}
    filters |= files.filters(written, files.at_start, now)
    files.find_versions([path for path, name in filters.items() if files.commands.hides_content(name)])
    for path, name in filters.items():
        try:
            _smudge(files, path, name, head.get(path))
        except (FilterError, GitError, OSError) as error:
            hint = "`mur undo` puts back the one that you had, and `git checkout` writes a committed one anew"
            files.report(path, f"the agent's git left {{}} unreadable on disk: {error}", hint)


def _find_moved(files: FilteredFiles, unfiltered: set[str]) -> None:
    """Reports each of these files that is the stored form of one that is gone, as `git mv` and a checkout leave it."""
    root, found = files.worktree, files.scratch / "found"
    gone = files.filters([path for path in files.staged if not os.path.lexists(root / path)], files.at_start)
    names = {files.staged[path]: name for path, name in gone.items() if signature(name)}
    starts = tuple({signature(name) for name in names.values()})
    for path in unfiltered if names else ():
        with suppress(OSError), parent_of(root, path) as (parent, leaf), file_at(parent, leaf) as file:
            if (start := file.read(max(map(len, starts)))).startswith(starts):
                with found.open("wb") as copy:
                    copy.write(start)
                    shutil.copyfileobj(file, copy)
                if name := names.get(files.history.text("hash-object", "--no-filters", str(found)).strip()):
                    files.report_move(path, name)


def _smudge(files: FilteredFiles, path: str, name: str, committed: File | None) -> None:
    found, smudged = files.scratch / "found", files.scratch / "smudged"
    with parent_of(files.worktree, path) as (parent, leaf), file_at(parent, leaf) as file:
        if not file.read(len(signature(name))).startswith(signature(name)) and not files.commands.hides_content(name):
            return
        file.seek(0)
        with found.open("wb") as copy:
            shutil.copyfileobj(file, copy)
    blob = files.history.text("hash-object", "--no-filters", str(found)).strip()
    # Only a version of this same file, or an agent could have a hidden one decrypted under another name.
    is_known = blob in files.readable or blob == files.staged.get(path) or files.in_history([(path, blob)])
    is_moved_pointer = name == LFS and blob in files.staged.values()  # the agent could read all of that store
    if (is_known or is_moved_pointer) and (has_signature(name, found) or not signature(name)):
        if not files.commands.is_set_up(name):
            return  # the user's own git would have written the same
        files.smudge(name, path, blob, smudged)
        if not filecmp.cmp(found, smudged, shallow=False):
            _replace(files.worktree, path, smudged)
        elif signature(name):
            raise FilterError(f"the filter {name} did not give its content")
    elif has_signature(name, found):
        raise FilterError(f"it is in the form that the filter {name} stores, but is none of its versions")
    elif files.has_stored_lines(name, path, found) or (
        committed and not signature(name) and files.was_unreadable(name, path, committed.blob)
    ):
        files.report_blind_edit(path, name)


def _written_since(root: Path, since_ns: int) -> Iterator[str]:
    """The regular files of a working tree whose status has changed since then. Nested repositories are not entered."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(OSError), os.scandir(root / prefix) as entries:
            for entry in entries:
                path = prefix + entry.name
                if entry.name == DOT_GIT or path in (PROJECT_FOLDER, SESSIONS_FOLDER):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending += [] if is_dot_git(Path(entry.path, DOT_GIT)) else [f"{path}/"]
                elif entry.is_file(follow_symlinks=False) and entry.stat().st_ctime_ns >= since_ns:
                    yield path


def _replace(root: Path, path: str, content: Path) -> None:
    """Replaces a file at once, with its mode and owner. No link is followed."""
    temp = f".mur-{os.urandom(8).hex()}"
    with parent_of(root, path, WRITE) as (parent, leaf):
        status = os.lstat(leaf, dir_fd=parent)
        try:
            fd = os.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(fd, "wb") as file, content.open("rb") as source:
                shutil.copyfileobj(source, file)
                with suppress(OSError):  # only root can give a file away
                    os.fchown(fd, status.st_uid, status.st_gid)
                os.fchmod(fd, stat.S_IMODE(status.st_mode) & 0o777)
            os.rename(temp, leaf, src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temp, dir_fd=parent)
