"""Follows symbolic links a step at a time, so that each link on the way can be judged."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

MAX_LINKS = 40  # as in the kernel


def link_target(path: Path) -> str | None:
    """What a link holds, or None if the path is no link."""
    with suppress(OSError):
        return os.readlink(path)
    return None


def steps(path: Path, target_of: Callable[[Path], str | None] = link_target) -> Iterator[Path]:
    """Resolves an absolute path, yielding each step, links included. Raises OSError for a loop of links."""
    step, pending, links = Path("/"), list(path.parts[1:]), 0
    while pending:
        part = pending.pop(0)
        step = step.parent if part == ".." else step / part
        yield step
        if target := target_of(step):
            if (links := links + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            step, pending = Path("/"), [*(step.parent / target).parts[1:], *pending]


def link_steps(path: Path) -> Iterator[Path]:
    """Yields each link that resolving an absolute path follows, and then where it ends. Each has a real parent.

    A loop of links ends at one of them.
    """
    step = Path("/")
    with suppress(OSError):
        for step in steps(path):
            if os.path.islink(step):
                yield step
    yield step


def real_path(path: Path) -> Path:
    """Resolves the symlinks in a path. Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def stays_inside(target: bytes, depth: int) -> bool:
    """Whether a link this deep leads to a place in its own tree. After another link, `..` could go anywhere."""
    parts = [part for part in target.split(b"/") if part not in (b"", b".")]
    ups = parts.count(b"..")
    return not target.startswith(b"/") and b"\0" not in target and ups <= depth and b".." not in parts[ups:]
