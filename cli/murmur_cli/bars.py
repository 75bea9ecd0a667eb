"""Shows long work at the foot of a terminal: as a bar if its total is known, and as a spinner if not."""

import os
import sys
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from murmur.progress import Work

if TYPE_CHECKING:
    from murmur_cli.bar_drawing import Drawing

DELAY_SECONDS = 0.5  # work that is over by then shows nothing, and does not wait for rich to load
FRAME_SECONDS = 0.1


class Bars:
    """The work that is under way, which a thread of its own draws on stderr. Any thread may call it."""

    def __init__(self) -> None:
        self._titles: dict[Work, str] = {}
        self._lock = threading.RLock()
        self._has_thread = False
        self._pauses = 0
        self._drawing: Drawing | None = None

    def add(self, title: str, work: Work) -> None:
        """Shows work until it is over."""
        with self._lock:
            work.on_end = lambda: self._remove(work)
            if not work.is_over:
                self._titles[work] = title
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._keep_drawing, name="bars", daemon=True).start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Takes the bars off the screen meanwhile, so that other text can take their place."""
        with self._lock:
            self._pauses += 1
            self._erase()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                self._draw()

    def close(self) -> None:
        """Takes the bars off the screen for good. Work in a thread that was abandoned never says that it is over."""
        with self._lock:
            self._pauses += 1
            self._erase()

    def _remove(self, work: Work) -> None:
        with self._lock:
            self._titles.pop(work, None)
            self._draw()

    def _keep_drawing(self) -> None:
        while True:
            time.sleep(FRAME_SECONDS)
            if self._drawing is None and self._long_work():
                from murmur_cli.bar_drawing import Drawing  # outside the lock, so that no printing waits for rich

                self._drawing = Drawing()
            with self._lock:
                if not self._titles:
                    self._has_thread = False
                    return
                self._draw()

    def _long_work(self) -> dict[str, Work]:
        """By title, since many sandboxes may be doing the same. The oldest stands for them."""
        found: dict[str, Work] = {}
        with self._lock:
            for work, title in self._titles.items():
                if time.monotonic() - work.started >= DELAY_SECONDS:
                    found.setdefault(title, work)
        return found

    def _draw(self) -> None:
        if not self._drawing or self._pauses:
            return
        if (shown := self._long_work()) and _is_terminal_free():
            with suppress(OSError):
                self._drawing.draw(shown)
        else:
            self._erase()

    def _erase(self) -> None:
        if self._drawing:
            with suppress(OSError):  # the terminal may have been closed
                self._drawing.erase()


def _is_terminal_free() -> bool:
    """It is not while this job is in the background, or while an agent or a pager has the screen and reads each key."""
    try:
        descriptor = sys.stderr.fileno()
        if not termios.tcgetattr(descriptor)[3] & termios.ICANON:
            return False
    except (OSError, termios.error):
        return False
    with suppress(OSError):  # it is not this process's controlling terminal, so it has no jobs
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    return True


bars = Bars()
