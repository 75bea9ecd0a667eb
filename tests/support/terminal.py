"""A terminal for `mur`, on which a test types."""

import contextlib
import fcntl
import os
import pty
import termios
import time

from tests.support.project import eventually


class PseudoTerminal:
    def __init__(self, rows=24, columns=80):
        self._outer, self.inner = pty.openpty()
        self._shown = bytearray()
        os.set_blocking(self._outer, False)
        self.resize(rows, columns)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._outer)
        os.close(self.inner)

    def start(self, project, *arguments):
        return project.start(
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.inner),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._outer, (rows, columns))

    def type(self, keys, until=""):
        os.write(self._outer, keys.encode())
        eventually(lambda: until in self.shown)

    def type_until_shown(self, keys, text):
        """For after Ctrl-C, which may throw away what is typed along with it."""
        eventually(lambda: (self.type(keys), time.sleep(0.2), text in self.shown)[-1])

    @property
    def shown(self):
        with contextlib.suppress(BlockingIOError):
            self._shown.extend(os.read(self._outer, 1 << 16))
        return self._shown.decode(errors="replace")
