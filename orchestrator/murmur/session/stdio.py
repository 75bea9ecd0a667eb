"""This process's own standard streams, as a program in a sandbox is joined to them.

They are used in threads, since making them non-blocking would change them for the user's shell too.
"""

import os
import select
import threading
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from murmur.threads import in_thread
from murmur_sandbox.protocol import CHUNK

STDIN, STDOUT, STDERR = 0, 1, 2


async def read_stdin(*, to_terminal: bool, when: threading.Event | None = None) -> AsyncIterator[bytes]:
    """This process's input, as it comes. It is left for others to read while `when` is not set."""
    last = b"\n"
    with suppress(OSError):
        while data := await in_thread(partial(_read_some, when)):
            yield (last := data)
    if to_terminal:  # its input ends only with Ctrl-D at the start of a line. Elsewhere, that ends the line
        yield b"\x04" if last.endswith(b"\n") else b"\x04\x04"


def _read_some(when: threading.Event | None) -> bytes:
    while True:
        select.select([STDIN], [], [])  # in case they are non-blocking already
        if when and not when.is_set():
            when.wait()
        elif _is_in_background():
            time.sleep(0.2)  # what is typed is for the shell, and reading it would get this job stopped
        elif select.select([STDIN], [], [], 0)[0]:  # unless another has taken it meanwhile
            return os.read(STDIN, CHUNK)


def _is_in_background() -> bool:
    try:
        return os.tcgetpgrp(STDIN) != os.getpgrp()
    except OSError:  # not our terminal
        return False
