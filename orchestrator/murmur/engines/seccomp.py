"""A seccomp filter for what namespaces do not contain. Docker's default profile does this job there.

Bubblewrap is given it. Under Podman, whose profile is looser, and gVisor, which ignores Docker's, the runtime adds it.
"""

import errno
import struct
from functools import cache

# Per machine: its AUDIT_ARCH, and its numbers for the calls below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_CLONE, _UNSHARE, _CLONE3, _SOCKET = (56, 220), (272, 97), (435, 435), (41, 198)
_REFUSED = {
    "add_key": (248, 217),  # the user's keyrings belong to no namespace
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "bpf": (321, 280),  # these four are where the kernel is most often broken into
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
_SIGNALLING = {
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
}
_CLONE_NEWUSER = 0x10000000
_X32_CALLS = 0x40000000
_AF_VSOCK = 40  # in a virtual machine, it reaches the hypervisor's host from any network namespace

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def seccomp_programs() -> dict[str, bytes]:
    """The filter for each architecture, since a sandbox's may not be the host's."""
    return {machine: program for machine in _MACHINES if (program := seccomp_program(machine))}


@cache
def seccomp_program(machine: str) -> bytes | None:
    """The filter as classic BPF, or None for an architecture whose system call numbers are not listed here."""
    if machine not in _MACHINES:
        return None
    arch, column = _MACHINES[machine]
    allow, refuse, absent = (_op(_RETURN, value) for value in (_ALLOW, _FAIL | errno.EPERM, _FAIL | errno.ENOSYS))
    ignore = _op(_RETURN, _FAIL)  # with no error number, the call is skipped and succeeds

    def when(test: int, value: int, *steps: bytes) -> bytes:
        body = b"".join(steps)
        return _op(test, value, 0, len(body) // 8) + body

    def by_argument(call: tuple[int, int], test: int, value: int, answer: bytes = refuse) -> bytes:
        return when(_IF_EQUAL, call[column], _op(_LOAD, _FIRST_ARGUMENT), when(test, value, answer), allow)

    native = [
        _op(_LOAD, _NUMBER),
        when(_IF_AT_LEAST, _X32_CALLS, absent),
        when(_IF_EQUAL, _CLONE3[column], absent),  # its flags cannot be seen; libc falls back to clone
        by_argument(_CLONE, _IF_ANY_BIT, _CLONE_NEWUSER),
        by_argument(_UNSHARE, _IF_ANY_BIT, _CLONE_NEWUSER),
        by_argument(_SOCKET, _IF_EQUAL, _AF_VSOCK),
        # Linux drops a command's signals to PID 1, and gVisor delivers them.
        *(by_argument(numbers, _IF_EQUAL, 1, ignore) for numbers in _SIGNALLING.values()),
        *(when(_IF_EQUAL, numbers[column], refuse) for numbers in _REFUSED.values()),
        allow,
    ]
    return _op(_LOAD, _ARCH) + when(_IF_EQUAL, arch, *native) + absent


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)
