"""`mur shell --session`: joins this process's streams, signals and terminal to a program in a running session."""

import asyncio
import os
import signal
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial

from murmur.disk import write_all
from murmur.errors import MurError, Notice, io_error
from murmur.session.control.client import asking, find_session
from murmur.session.control.messages import Connection
from murmur.session.stdio import STDERR, STDOUT, read_stdin
from murmur.threads import in_thread
from murmur_cli.shell.passthrough import FORWARDED, is_interactive, terminal_size, this_terminal
from murmur_cli.signals import Stopper
from murmur_cli.terminal import print_err, show_notice


def run_in_session(address: str, argv: list[str], variables: Mapping[str, str]) -> int:
    """Runs a program in a running session's sandbox, and returns the exit code for `mur`."""
    return Stopper().run(_run(address, argv, variables))


async def _run(address: str, argv: list[str], variables: Mapping[str, str]) -> int:
    terminal = this_terminal() if is_interactive() else None
    arguments = {
        "argv": argv,
        "variables": {**(terminal.variables if terminal else {}), **variables},
        "size": terminal and (terminal.rows, terminal.columns),
        "merged": os.path.sameopenfile(STDOUT, STDERR),
    }
    async with asking(await find_session(address), "terminal", **arguments) as session:
        while "started" not in await session.receive():
            show_notice(Notice("note", "waiting for the session to start"))
        _forward_signals(session, on_terminal=bool(terminal))
        taken = asyncio.Semaphore(0)
        with terminal.taken_over() if terminal else nullcontext():
            feeding = asyncio.create_task(_feed(session, taken, to_terminal=bool(terminal)))
            try:
                return await _show(session, taken)
            except (MurError, ConnectionError):
                if terminal:
                    print_err("\r")  # the cursor is after a prompt
                raise
            finally:
                feeding.cancel()


def _forward_signals(session: Connection, *, on_terminal: bool) -> None:
    """On a terminal, keys make the program's signals. One that is sent to this process closes the terminal."""
    loop = asyncio.get_running_loop()
    if on_terminal:
        loop.add_signal_handler(signal.SIGWINCH, lambda: session.post(size=terminal_size()))
        session.post(size=terminal_size())  # it may have changed while the session started
        return
    for number in FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:
            loop.add_signal_handler(number, partial(session.post, signal=number.name))


async def _feed(session: Connection, taken: asyncio.Semaphore, *, to_terminal: bool) -> None:
    with suppress(ConnectionError):
        async for data in read_stdin(to_terminal=to_terminal):
            await session.send(input=b64encode(data).decode())
            await taken.acquire()
        session.post(end_of_input=True)


async def _show(session: Connection, taken: asyncio.Semaphore) -> int:
    """Writes the program's output, and returns its exit code."""
    while "result" not in (message := await session.receive()):
        if "taken" in message:
            taken.release()
        elif "output" in message:
            try:
                await in_thread(partial(write_all, message["fd"], b64decode(message["output"])))
            except ConnectionError:
                return 128 + signal.SIGPIPE
            except OSError as error:
                raise io_error(error, "write the program's output") from None
    return int(message["result"]["exit_code"])
