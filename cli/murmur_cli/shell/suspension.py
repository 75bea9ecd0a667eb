"""Makes Ctrl-Z work for an agent that takes every key itself, and then waits for a shell to continue it.

In its sandbox it has no shell, so `mur` is suspended in its place.
"""

import asyncio
import os
import re
import signal
import termios
from contextlib import suppress

from murmur.session.program import Program
from murmur.session.stdio import STDIN

SETTLE_SECONDS = 0.1  # for the last of what the agent writes
KEPT_BYTES = 256  # of the output, since its notice may come in pieces

_CTRL_Z = re.compile(rb"\x1a|\x1b\[(122;5u|27;5;122~)")  # as it is, and in the protocols of kitty and xterm


class Suspension:
    """Watches a program's terminal, and suspends this job once the program answers Ctrl-Z with its `notice`.

    The notice alone is not enough, or a sandbox could send what the user types next to their shell.
    """

    def __init__(self, program: Program, notice: str) -> None:
        self._program = program
        self._notice = notice.encode()
        self._shells_mode = termios.tcgetattr(STDIN)
        self._since_key: bytes | None = None  # the output since Ctrl-Z, if that was the last key

    def __call__(self, fd: int, data: bytes) -> None:
        if fd == STDIN:
            self._since_key = b"" if _CTRL_Z.search(data) else None
        elif self._since_key is not None:
            self._since_key = self._since_key[-KEPT_BYTES:] + data
            if self._notice in self._since_key:
                self._since_key = None
                asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._suspend)

    def _suspend(self) -> None:
        with suppress(termios.error):  # the terminal may have been closed
            agents_mode = termios.tcgetattr(STDIN)
            termios.tcsetattr(STDIN, termios.TCSADRAIN, self._shells_mode)
            self._program.pause(True)
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.killpg(0, signal.SIGTSTP)  # returns once the job is continued, or at once if no shell could do that
            signal.signal(signal.SIGTSTP, handler)
            termios.tcsetattr(STDIN, termios.TCSADRAIN, agents_mode)
            self._program.resize(*termios.tcgetwinsize(STDIN))
        self._program.pause(False)
