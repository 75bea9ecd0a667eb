"""Joins this process's signals and terminal to a program in a sandbox."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress

from murmur.errors import Notice
from murmur.network.advice import PolicyReview
from murmur.sandbox.recorded import RecordedSandbox, create_sandbox
from murmur.session.program import STDIN, STDOUT, Program, Terminal
from murmur.workspace.workspace import WorkspaceSource
from murmur_cli.run.exit_summary import show_denials, show_exit_summary
from murmur_cli.shell.flags import SandboxFlags
from murmur_cli.signals import Stopper
from murmur_cli.terminal import show_error, show_notice

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def is_interactive() -> bool:
    return os.isatty(STDIN) and os.isatty(STDOUT)


def run_program(argv: list[str], flags: SandboxFlags, *, with_terminal: bool) -> int:
    """Runs a program in a new sandbox, and returns the exit code for `mur`."""
    review, stopper, variables = PolicyReview(), Stopper(), flags.variables()
    creating = create_sandbox(flags.capsule(), WorkspaceSource(flags.workdir), show_notice, [review])
    status = stopper.run(_run_attached(creating, argv, variables, with_terminal, stopper))
    show_denials(review, as_flags=not flags.has_manifest)
    if status == 128 + signal.SIGINT and stopper.received == signal.SIGINT:
        # Only a death by this signal makes a shell leave the loop or script that ran us.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


async def _run_attached(
    creating: AbstractAsyncContextManager[RecordedSandbox],
    argv: list[str],
    variables: dict[str, str],
    on_terminal: bool,
    stopper: Stopper,
) -> int:
    """Runs the program, and forwards this process's signals and terminal size to it."""
    loop = asyncio.get_running_loop()
    async with creating as sandbox:
        terminal = Terminal(os.environ.get("TERM", "xterm"), *_size()) if on_terminal else None
        program = Program(sandbox, argv, variables, terminal)

        def forward(number: signal.Signals) -> None:
            stopper.received = number
            if terminal and number == signal.SIGTERM:  # an interactive shell ignores it
                sandbox.stop()
            program.signal(number.name)

        for number in FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, forward, number)
        loop.add_signal_handler(signal.SIGTSTP, _suspend, program)
        if terminal:
            loop.add_signal_handler(signal.SIGWINCH, lambda: program.resize(*_size()))
        with _raw_terminal() if terminal and is_interactive() else nullcontext():
            outcome = await program.run_session()
    for note in program.limit_notes:
        show_notice(Notice("note", note))
    show_exit_summary(sandbox.workspace)
    if outcome.error:
        show_error(outcome.error)
        return 1
    return stopper.exit_code if program.exit_code is None else program.exit_code


def _suspend(program: Program) -> None:
    program.pause(True)
    os.kill(os.getpid(), signal.SIGSTOP)  # returns once the job is continued
    program.pause(False)


def _size() -> tuple[int, int]:
    return termios.tcgetwinsize(STDOUT) if os.isatty(STDOUT) else (24, 80)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    saved = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSADRAIN)  # keeps what was typed ahead
    try:
        yield
    finally:
        with suppress(termios.error):  # it may have been closed
            termios.tcsetattr(STDIN, termios.TCSADRAIN, saved)
