"""Repositories that a session made in the workdir. Git obeys their config as soon as it enters one."""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from murmur.errors import Notice
from murmur.locations import murmur_home
from murmur.workspace.git.disk import find_entries, is_entry, write_plain
from murmur.workspace.gitfiles import DOT_GIT, real

DISARMED = ".git-disarmed"
MAX_NAMED = 10

_RISK = "its config and hooks can run any program when you use git there: read them first"


def mark_new(workdir: Path, before: Collection[Path]) -> Iterator[Notice]:
    """Warns of them, and keeps a later launch from running git in one."""
    new = [entry for entry in find_entries(workdir) if entry not in before]
    for entry in new:
        with contextlib.suppress(OSError):  # the warning is still given
            write_plain(_mark(entry), f"{entry}\n")
    if new:
        named = ", ".join(map(str, new[:MAX_NAMED]))
        more = f", and {len(new) - MAX_NAMED} more" if len(new) > MAX_NAMED else ""
        yield Notice("warning", f"the session created a git repository: {named}{more}", _RISK)


def find_mark(entry: Path) -> Path | None:
    """The file which says that a session made this `.git`. The user deletes it to vouch for the repository."""
    with contextlib.suppress(OSError):
        return mark if (mark := _mark(entry)).exists() else None
    return None


def disarm(submodules: Iterable[Path], before: Collection[Path]) -> Iterator[Notice]:
    """Once a commit that names a submodule is taken, a mere `git status` enters it. Raises OSError."""
    for folder in submodules:
        entry = folder / DOT_GIT
        if real(folder) != folder or not is_entry(entry):  # git does not reach one through a link
            continue
        if any(os.path.lexists(each) and os.path.samestat(each.lstat(), entry.lstat()) for each in before):
            yield Notice("warning", f"the agent's commits make a submodule of the repository {folder}", _RISK)
            continue
        aside = folder / DISARMED
        if os.path.lexists(aside):
            aside = folder / f"{DISARMED}-{os.urandom(4).hex()}"
        entry.rename(aside)
        message = f"the agent committed {folder} as a submodule and wrote its {DOT_GIT}, which is now {aside.name}"
        yield Notice("warning", message, _RISK)


def _mark(entry: Path) -> Path:
    """Named after the inode too, so that a fresh clone in the same place is not taken for it."""
    name = hashlib.sha256(b"%d %b" % (entry.lstat().st_ino, bytes(entry))).hexdigest()[:16]
    return murmur_home() / "unreviewed" / name
