"""Checks that a server may open enough files for all of its sessions."""

import resource
from collections.abc import Sequence

from murmur.errors import MurError
from murmur.manifest.capsule import Capsule

SERVER_FILES = 72  # its port, its log, its database, and some room for callers that only ask
CAPSULE_FILES = 1  # its lock
SESSION_FILES = 16  # an idle one holds 13; the rest are for its caller, its model and its first connections
HOOK_FILES = 8  # a hook may have a sandbox of its own


def check_open_files(capsules: Sequence[Capsule], max_sessions: int) -> None:
    """Raises MurError if this process's limit on open files is too low for `max_sessions` sessions."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    hooks = max(sum(each.runtime == "hook" for each in capsule.manifest.artifacts) for capsule in capsules)
    fixed, for_each = SERVER_FILES + CAPSULE_FILES * len(capsules), SESSION_FILES + HOOK_FILES * hooks
    needed = fixed + for_each * max_sessions
    if limit != resource.RLIM_INFINITY and limit < needed:
        problem = f"--max-sessions {max_sessions} needs {needed:,} open files, and this process may have {limit:,}"
        hint = "raise the hard limit (`ulimit -Hn`, or LimitNOFILE under systemd)"
        if (fitting := (limit - fixed) // for_each) > 0:
            hint += f", or pass --max-sessions {fitting}"
        raise MurError("E-RUN-011", problem, hint)
