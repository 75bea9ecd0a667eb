"""Keeps commands, which run as the same user as the runtime, from reaching into it."""

from __future__ import annotations

import ctypes
import os

_PR_SET_DUMPABLE = 4
_libc = ctypes.CDLL(None, use_errno=True)


def set_dumpable(dumpable: bool) -> None:
    """A process that is not dumpable cannot be traced, and its descriptors and memory cannot be opened."""
    if _libc.prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (dumpable, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
