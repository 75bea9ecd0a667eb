"""`sandbox.setup`: the commands that make a sandbox ready, before anything of the agent's runs in it."""

from contextlib import closing

from murmur.engines.command import Command
from murmur.errors import MurError, Notice
from murmur.progress import Work, working
from murmur.sandbox.core import SandboxCore
from murmur.sandbox.limit_notes import limit_notes
from murmur.sandbox.logs import KEPT_CHARACTERS, ProgramLog, last_lines, quoted_ending
from murmur.text import shorten
from murmur.trace import events
from murmur.trace.recorder import Scope
from murmur_sandbox.protocol import Run

_NO_PROJECT = "it ran without a project's files: --workdir gives it those, but a server's set-up never has them"


async def run_setup(
    sandbox: SandboxCore, environment: dict[str, str], scope: Scope, log: ProgramLog, *, has_project: bool
) -> None:
    """Runs each command in turn. Raises MurError at the first that fails."""
    manifest = sandbox.capsule.manifest
    deadline = manifest.capabilities.limits.deadline_seconds
    user = manifest.sandbox.setup.user
    environment = sandbox.environment_for(user, environment)

    def error(index: int, problem: str, hint: str | None = None) -> MurError:
        return sandbox.capsule.error("E-RUN-015", ("sandbox", "setup", "run", index), problem, hint)

    for index, line in enumerate(manifest.sandbox.setup.run):
        shown = sandbox.secrets.mask_command(line)
        sandbox.notify(Notice("note", f"set-up: {shown}"))
        log.write(f"$ {shown}")
        try:
            command = sandbox.runtime.run(Run(["sh", "-c", line], environment, deadline, merged=True, user=user))
        except ValueError as problem:
            raise error(index, f"is too long to run: {problem}") from None
        with working(sandbox.notify, "setting up", Work("command", len(manifest.sandbox.setup.run), index)):
            event, output = await _follow(sandbox, command, shown, scope, log)
        if event.exit_code:
            how, hint = f"failed with exit code {event.exit_code}", f"the output is in the session's {log.name}"
            hint += "" if has_project else f"; {_NO_PROJECT}"
            if event.timed_out:
                how, hint = f"ran past its deadline of {deadline} s", "raise capabilities.limits.deadline_seconds"
            elif event.oom_killed:
                how, hint = "ran out of memory", "raise capabilities.resources.cgroup_memory_bytes"
            elif command.exited:
                hint = " ".join(limit_notes(sandbox.plan, command.exited, output)) or hint
            raise error(index, f"`{shorten(shown, 200)}` {how}{quoted_ending(output)}", hint)


async def _follow(
    sandbox: SandboxCore, command: Command, line: str, scope: Scope, log: ProgramLog
) -> tuple[events.Setup, str]:
    """Logs and shows a command's output, and returns its event and the output's end. It is recorded however it ends."""
    output = ""

    async def show(data: bytes) -> None:
        nonlocal output
        text = log.feed(data)
        output = (output + text)[-KEPT_CHARACTERS:]
        for each in last_lines(text):
            sandbox.notify(Notice("progress", each))

    try:
        with closing(command):
            await command.communicate(show, show)
    finally:
        await show(b"")
        ran = command.event(line)
        facts = {
            name: getattr(ran, name)
            for name in ("command", "user", "exit_code", "duration_ms", "timed_out", "oom_killed")
        }
        event = scope.record(events.Setup(**facts, output=output if scope.recorder.capture == "content" else None))
    return event, output
