"""`mur run --detach`."""

import os
import signal
from collections.abc import Callable
from pathlib import Path

import typer

from murmur.workspace.layout import LOGS_FOLDER
from murmur_cli.signals import STOP_SIGNALS

LOG_FILE = "mur.log"


def fork_to_background() -> Callable[[Path], None]:
    """Forks, and returns in the child a function that detaches it from the terminal.

    The parent waits until the child calls that with its session's folder, so a launch that fails is reported as usual,
    with its exit code. Call this before any thread is started.
    """
    waiting, ready = os.pipe()
    if child := os.fork():
        os.close(ready)
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda received, _: os.kill(child, received))
        if os.read(waiting, 1):
            raise typer.Exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        raise typer.Exit(status if status >= 0 else 128 - status)
    os.close(waiting)

    def detach(folder: Path) -> None:
        os.setsid()
        with open(os.devnull) as nothing, open(folder / LOGS_FOLDER / LOG_FILE, "a") as log:
            for number, file in enumerate((nothing, log, log)):
                os.dup2(file.fileno(), number)
        os.write(ready, b".")
        os.close(ready)

    return detach
