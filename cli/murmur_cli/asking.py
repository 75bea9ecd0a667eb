"""`--ask`: puts the gate's questions to the user at this terminal."""

import asyncio
import os
import shlex
import termios
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from murmur.network.approval import ANSWER_SECONDS
from murmur.network.steps import Answer
from murmur_cli.terminal import one_line, print_err, styled

POLL_SECONDS = 0.05

_ANSWERS: tuple[Answer, ...] = ("once", "session", "always", "no")
_RESET = "\x1b[0m\x1b(B\x0f"  # the colours and the character set, with which a program could hide the question


class Asker:
    """The gate's approver for a session in the foreground.

    Where it cannot have the terminal, it says which command answers from another.
    """

    def __init__(self, *, is_full_screen: bool = False) -> None:
        self.session_id = ""
        # Keeps the sandbox's program from reading the answer, and from writing over the question.
        self.program_held: Callable[[], AbstractContextManager[None]] = nullcontext
        self._is_full_screen = is_full_screen
        self._turn = asyncio.Lock()

    async def __call__(self, entry: str) -> Answer:
        if not self._is_full_screen:
            async with self._turn:
                with suppress(OSError, termios.error), _own_terminal() as terminal, self.program_held():
                    return await self._ask(terminal, entry)
        command = one_line(shlex.join(["mur", "policy", "allow", entry, self.session_id[-8:]]))
        bell, back = ("\a\r\n", "\r") if os.isatty(2) else ("", "")
        print_err(f"{bell}{styled('waiting', 'yellow')}: to allow it within {ANSWER_SECONDS} s, run: {command}{back}")
        return await asyncio.Future[Answer]()

    async def _ask(self, terminal: int, entry: str) -> Answer:
        def say(text: str) -> None:
            with suppress(OSError):
                os.write(terminal, text.encode())

        question = f"mur: the sandbox asks for {one_line(entry)}"
        say(f"{_RESET}\a\n{styled(question, 'yellow')}\n")
        try:
            while True:
                say(f"Allow it [o]nce, for the [s]ession, [a]lways, or [n]o? No answer in {ANSWER_SECONDS} s is no. ")
                typed = (await _read_line(terminal)).strip().lower() or "no"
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
        mode[3] |= termios.ICANON | termios.ECHO | termios.ISIG
        termios.tcsetattr(terminal, termios.TCSAFLUSH, mode)
        try:
            yield terminal
        finally:
            with suppress(termios.error):
                termios.tcsetattr(terminal, termios.TCSAFLUSH, saved)
    finally:
        os.close(terminal)


async def _read_line(terminal: int) -> str:
    while True:  # on macOS, an event loop cannot watch /dev/tty
        with suppress(BlockingIOError):
            return os.read(terminal, 4096).decode(errors="replace")
        await asyncio.sleep(POLL_SECONDS)
