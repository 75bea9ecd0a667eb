"""Keeps commands, which run as the same user as the runtime, from reaching into it or past it."""

from __future__ import annotations

import ctypes
import os

_PR_SET_DUMPABLE, _PR_CAPBSET_READ, _PR_CAPBSET_DROP = 4, 23, 24
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_SYS_ADMIN = 21
_CLONE_NEWNS = 0x20000
_MS_READ_ONLY_REMOUNT = 1 | 32 | 4096  # MS_RDONLY, MS_REMOUNT, MS_BIND
_MS_NOSUID_NOEXEC = 2 | 8  # statvfs uses the same bits
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")

_libc = ctypes.CDLL(None, use_errno=True)


def become_undumpable() -> None:
    """Keeps commands from tracing the runtime, and from opening its descriptors or its memory."""
    _checked(_prctl(_PR_SET_DUMPABLE, 0))


def drop_capabilities() -> None:
    """Gives up, for good, any capabilities that the engine left for setting up."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, sets))
    if not any(sets):
        return
    if sets[0] >> _CAP_SYS_ADMIN & 1:
        _freeze_devices()
    for capability in range(64):
        if _prctl(_PR_CAPBSET_READ, capability) == 1:
            _checked(_prctl(_PR_CAPBSET_DROP, capability))
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)()))


def _freeze_devices() -> None:
    """Remounts the devices read-only. Under bubblewrap they are the host's, and root could change their modes."""
    _checked(_libc.unshare(_CLONE_NEWNS))  # the mounts that bubblewrap made belong to an outer user namespace
    for name in _DEVICES:
        path = f"/dev/{name}".encode()
        flags = _MS_READ_ONLY_REMOUNT | os.statvfs(path).f_flag & _MS_NOSUID_NOEXEC
        _checked(_libc.mount(None, path, None, ctypes.c_ulong(flags), None))


def _prctl(option: int, value: int) -> int:
    return int(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
