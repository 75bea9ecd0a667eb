"""Reports long work, so that a terminal can show how far it has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from murmur.errors import Notice, Notify

BYTES = "byte"


@dataclass(eq=False)
class Work:
    """How far one piece of long work has come.

    Whoever does the work sets the fields, and whoever shows it reads them now and then. So an update costs nothing.
    """

    unit: str | None = None  # what is counted, in the singular; None if nothing is
    total: int | None = None
    done: int = 0
    detail: str = ""  # what is happening now
    is_steady: bool = False  # whether its pace so far tells how long the rest will take
    started: float = field(default_factory=time.monotonic)
    is_over: bool = False
    on_end: Callable[[], None] = lambda: None  # set by whoever shows it


@contextmanager
def working(
    notify: Notify, title: str, work: Work | None = None, level: Literal["note", "progress"] = "progress"
) -> Iterator[Work]:
    """Announces work that lasts until the block is left. With the level `note`, its title is always printed too."""
    work = work or Work()
    notify(Notice(level, title, work=work))
    try:
        yield work
    finally:
        work.is_over = True
        work.on_end()
