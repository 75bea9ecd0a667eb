"""`trace.retain`: removes a capsule's old sessions, and never one that is running."""

import fcntl
import json
import os
import re
import shutil
import stat
import time
from pathlib import Path

from murmur.errors import Notice, Notify
from murmur.manifest.schema import TraceRetention
from murmur.trace.writer import TRACE_FILE

_SESSION = re.compile(r"ses_([0-9a-f]{12})[0-9a-f]{20}")


def apply_retention(own: Path, capsule_name: str, retain: TraceRetention, notify: Notify) -> None:
    """Looks beside the session folder `own`, which counts as one of those kept. Capsules may share the place."""
    others = [each for each in own.parent.iterdir() if _SESSION.fullmatch(each.name) and each != own]
    kept = 1
    for folder in sorted(others, reverse=True):
        try:
            with open(folder / TRACE_FILE, "rb", opener=_open_plainly) as trace:
                if folder.is_symlink() or json.loads(trace.readline(1 << 20))["capsule_name"] != capsule_name:
                    continue
                kept += 1
                age = time.time() - int(folder.name[4:16], 16) / 1000
                if kept > (retain.max_sessions or kept) or age > (retain.max_age or age):
                    fcntl.flock(trace, fcntl.LOCK_SH | fcntl.LOCK_NB)  # fails while the session runs
                    _remove(folder, notify)
        except (OSError, ValueError, LookupError, TypeError):
            continue  # running, starting, or not known to be ours


def _open_plainly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _remove(folder: Path, notify: Notify) -> None:
    try:
        for parent, names, _ in os.walk(folder):  # Go's module cache, for one, is made of read-only folders
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass  # another launch is removing it too
    except (OSError, RecursionError) as error:
        notify(Notice("warning", f"trace.retain cannot remove {folder}: {error}"))
