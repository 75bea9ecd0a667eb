"""Reads a process's mounts from Linux's `/proc`."""

import os
import re
from pathlib import Path
from typing import NamedTuple


class MountEntry(NamedTuple):
    """One line of a `mountinfo`: which folder of which device is mounted where."""

    device: str
    root: str
    point: str


def mount_table(process: str) -> list[MountEntry]:
    """The mounts that a process sees. `process` is its name in `/proc`. Raises OSError."""
    lines = Path(f"/proc/{process}/mountinfo").read_bytes().splitlines()
    return [MountEntry(*map(_unescaped, line.split()[2:5])) for line in lines]


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
