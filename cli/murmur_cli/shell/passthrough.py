"""Joins this process's signals and terminal to a program in a sandbox."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from functools import partial

from murmur.errors import Notice
from murmur.network.advice import PolicyReview
from murmur.network.steps import GateSteps
from murmur.sandbox.recorded import create_sandbox
from murmur.session.program import Program, Terminal
from murmur.session.stdio import STDIN, STDOUT
from murmur_cli.asking import Asker
from murmur_cli.exit_summary import ModelUse, show_denials, show_exit_summary
from murmur_cli.shell.flags import SandboxFlags
from murmur_cli.shell.suspension import Suspension
from murmur_cli.signals import Stopper
from murmur_cli.terminal import show_error, show_notice

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
REPAINT_SECONDS = 0.3  # for a program to notice one size before the next


def is_interactive() -> bool:
    return os.isatty(STDIN) and os.isatty(STDOUT)


def run_program(argv: list[str], flags: SandboxFlags, *, with_terminal: bool) -> int:
    """Runs a program in a new sandbox, and returns the exit code for `mur`."""
    review, stopper = PolicyReview(), Stopper()
    status = stopper.run(_run_attached(_open_program(argv, flags, with_terminal, review), stopper))
    show_denials(review, as_flags=not flags.has_manifest)
    if status == 128 + signal.SIGINT and stopper.received == signal.SIGINT:
        # Only a death by this signal makes a shell leave the loop or script that ran us.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


@asynccontextmanager
async def _open_program(
    argv: list[str], flags: SandboxFlags, on_terminal: bool, review: PolicyReview
) -> AsyncIterator[Program]:
    variables, capsule = flags.variables(), flags.capsule(on_terminal=on_terminal)
    source, terminal = flags.source, this_terminal() if on_terminal else None
    asker = Asker(is_full_screen=bool(terminal and flags.agent and flags.agent.preset)) if flags.ask else None

    def with_asker(program: Program) -> Program:
        if asker:
            asker.session_id, asker.program_held = program.sandbox.layout.session_id, program.held
            asker.repaint = partial(_repaint, program)
        return program

    if not flags.agent:
        async with create_sandbox(capsule, source, show_notice, [review], GateSteps(asker)) as sandbox:
            yield with_asker(Program(sandbox, argv, variables, terminal))
        return

    from murmur.session.agent_program import launch_agent_program  # its HTTP server is slow to load

    use = ModelUse()
    launch = launch_agent_program(capsule, source, argv, variables, terminal, show_notice, [review, use], asker)
    async with launch as program:
        if program.preset and program.preset.suspended and is_interactive():
            program.watch = Suspension(program, program.preset.suspended)
        yield with_asker(program)
    review.forget_single(program.sandbox.plan.steps.harmless_denials)
    use.show_refusals()
    use.show_totals()
    if program.preset and use.turns and is_interactive():  # the agent's own advice would run it outside a sandbox
        again = f"run `mur {flags.agent.preset}` with the same flags, and `{program.preset.resume_last}`"
        show_notice(Notice("note", f"to go on in a sandbox, {'apply the work, then ' * flags.copy}{again}"))


async def _run_attached(opening: AbstractAsyncContextManager[Program], stopper: Stopper) -> int:
    """Runs the program, and forwards this process's signals and terminal size to it."""
    loop = asyncio.get_running_loop()
    async with opening as program:
        sandbox, terminal = program.sandbox, program.terminal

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
            loop.add_signal_handler(signal.SIGWINCH, lambda: program.resize(*terminal_size()))
        outcome = await program.run_session()
    for note in program.limit_notes:
        show_notice(Notice("note", note))
    show_exit_summary(sandbox.workspace)
    if outcome.error:
        show_error(outcome.error)
        return 1
    return stopper.exit_code if program.exit_code is None else program.exit_code


def this_terminal() -> Terminal:
    variables = {"TERM": "xterm"} | {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
    return Terminal(variables, *terminal_size(), _raw_terminal if is_interactive() else nullcontext)


def _suspend(program: Program) -> None:
    program.pause(True)
    os.kill(os.getpid(), signal.SIGSTOP)  # returns once the job is continued
    program.pause(False)


def _repaint(program: Program) -> None:
    """A full-screen program draws all of itself anew only when its size has changed."""
    rows, columns = terminal_size()
    program.resize(rows, max(columns - 1, 1))
    asyncio.get_running_loop().call_later(REPAINT_SECONDS, lambda: program.resize(*terminal_size()))


def terminal_size() -> tuple[int, int]:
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
