"""`--ask`: puts the gate's questions to the user at this terminal."""

import asyncio
import math
import os
import shlex
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import NoReturn

from murmur.network.approval import ANSWER_SECONDS
from murmur.network.steps import Answer
from murmur_cli.bars import bars
from murmur_cli.terminal import one_line, print_err, styled

POLL_SECONDS = 0.05
REDRAW_SECONDS = 0.5
MAX_SHOWN = 3  # over an agent's screen

_ANSWERS: tuple[Answer, ...] = ("once", "session", "always", "no")
_RESET = "\x1b[0m\x1b(B\x0f"  # the colours and the character set, with which a program could hide the question
_SAVE_CURSOR, _TO_TOP, _CLEAR_REST, _RESTORE_CURSOR = "\x1b7", "\x1b[H", "\x1b[K", "\x1b8"
_CTRL_C = b"\x03"


class Asker:
    """The gate's approver for a session in the foreground.

    Where it cannot have the terminal, it says which command answers from another.
    """

    def __init__(self, *, is_full_screen: bool = False) -> None:
        self.session_id = ""
        # Keeps the sandbox's program from reading the answer, and from writing over the question.
        self.program_held: Callable[[], AbstractContextManager[None]] = nullcontext
        self.repaint: Callable[[], None] = lambda: None  # has a full-screen program draw itself anew
        self._is_full_screen = is_full_screen
        self._lock = asyncio.Lock()
        self._on_screen: list[str] = []

    async def __call__(self, entry: str) -> Answer:
        deadline = time.monotonic() + ANSWER_SECONDS
        if not self._is_full_screen:
            async with self._lock:
                with suppress(OSError, termios.error), _own_terminal() as terminal, self.program_held(), bars.paused():
                    return await self._ask(terminal, entry, deadline)
        command = one_line(shlex.join(["mur", "policy", "allow", entry, self.session_id[-8:]]))
        line = f"{styled('waiting', 'yellow')}: to allow it within {ANSWER_SECONDS} s, run: {command}"
        if self._is_full_screen and os.isatty(2):
            await self._keep_on_screen(line)
        print_err(f"\a\r\n{line}\r" if os.isatty(2) else line)
        return await asyncio.Future[Answer]()

    async def _keep_on_screen(self, line: str) -> NoReturn:
        """Shows a line over the top of an agent's screen until it is cancelled, and moves nothing of the agent's."""
        self._on_screen.append(line)
        _write(2, "\a")
        try:
            while True:
                lines = "\r\n".join(each + _CLEAR_REST for each in self._on_screen[-MAX_SHOWN:])
                _write(2, f"{_SAVE_CURSOR}{_TO_TOP}{_RESET}{lines}{_RESTORE_CURSOR}")
                await asyncio.sleep(REDRAW_SECONDS)
        finally:
            self._on_screen.remove(line)
            self.repaint()

    async def _ask(self, terminal: int, entry: str, deadline: float) -> Answer:
        say = partial(_write, terminal)
        question = f"mur: the sandbox asks for {one_line(entry)}"
        say(f"{_RESET}\a\n{styled(question, 'yellow')}\n")
        try:
            while True:
                left = math.ceil(deadline - time.monotonic())
                say(f"Allow it [o]nce, for the [s]ession, [a]lways, or [n]o? No answer in {left} s is no. ")
                if not (typed := await _read_line(terminal)).endswith("\n"):  # Ctrl-C or Ctrl-D
                    say("\n")
                    return "no"
                typed = typed.strip().lower() or "no"
                if answer := next((each for each in _ANSWERS if typed in (each, each[0])), None):
                    break
        except asyncio.CancelledError:
            say("\nThe question has lapsed, or was answered elsewhere.\n")
            raise
        if answer == "always":
            say(f'For later sessions, add under capabilities.network.allow:\n  - "{one_line(entry)}"\n')
        return answer


@contextmanager
def _own_terminal() -> Iterator[int]:
    """Opens the terminal for whole lines, without what was typed before. Raises OSError if it is not this job's."""
    terminal = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if os.tcgetpgrp(terminal) != os.getpgrp():
            raise OSError("this job is in the background")
        saved, mode = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
        mode[0] |= termios.ICRNL
        mode[1] |= termios.OPOST
        mode[3] |= termios.ICANON | termios.ECHO
        if not mode[3] & termios.ISIG:  # the keys are a program's, so Ctrl-C is no signal to mur. It ends the line
            mode[6][termios.VEOL] = _CTRL_C
        termios.tcsetattr(terminal, termios.TCSAFLUSH, mode)
        try:
            yield terminal
        finally:
            with suppress(termios.error):
                termios.tcsetattr(terminal, termios.TCSAFLUSH, saved)
    finally:
        os.close(terminal)


def _write(terminal: int, text: str) -> None:
    with suppress(OSError):
        os.write(terminal, text.encode())


async def _read_line(terminal: int) -> str:
    while True:  # on macOS, an event loop cannot watch /dev/tty
        with suppress(BlockingIOError):
            return os.read(terminal, 4096).decode(errors="replace")
        await asyncio.sleep(POLL_SECONDS)
