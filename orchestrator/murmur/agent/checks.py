"""A check: a command that judges an agent's work by its exit code, in the agent's own sandbox."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from murmur.agent.tools.shell import OUTPUT_CAP
from murmur.engines.command import OutputBuffer
from murmur.errors import MurError, io_error
from murmur.sandbox.host_files import open_source, resolve_own_links
from murmur.sandbox.limit_notes import limit_notes
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.transfer import overlay_tree, put
from murmur_sandbox.protocol import Run

CHECK_SECONDS = 600
NOT_FOUND = 127  # the exit code of a command whose program is missing

CheckStatus = Literal["pass", "fail", "timed_out", "error", "not_run"]


@dataclass(frozen=True)
class Check:
    """A command that runs without a shell, and the files that it needs."""

    argv: Sequence[str]
    timeout_secs: float = CHECK_SECONDS
    files: Mapping[str, Path] = field(default_factory=dict)  # the host's, by their paths from the working folder

    @property
    def command(self) -> str:
        return shlex.join(self.argv)


@dataclass(frozen=True)
class CheckResult:
    """How a check went. Its output is masked, and cut in the middle if it was long."""

    status: CheckStatus
    exit_code: int | None = None  # None if it did not end by itself
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0
    sizes: tuple[int, int] = (0, 0)  # the bytes of each output, before any cut
    notes: tuple[str, ...] = ()  # on the limits that it ran into

    @property
    def output(self) -> str:
        return "\n".join(filter(None, [self.stdout.rstrip(), self.stderr.rstrip(), *self.notes]))

    def could_not_find(self, program: str) -> bool:
        """Whether the sandbox had no such program to start."""
        return self.exit_code == NOT_FOUND and self.stderr.startswith(f"{program}: ")

    def event_fields(self, *, with_output: bool) -> dict[str, Any]:
        """What every `CheckRun` event says of it."""
        return {
            "exit_code": self.exit_code,
            "duration_ms": round(self.seconds * 1000),
            "stdout_bytes": self.sizes[0],
            "stderr_bytes": self.sizes[1],
            "output": self.output if with_output else None,
        }


async def run_check(sandbox: RecordedSandbox, check: Check) -> CheckResult:
    """Runs a check's command as the agent's own run. Raises MurError if the sandbox fails."""
    await sandbox.check()
    streams = OutputBuffer.of_both_ends(OUTPUT_CAP), OutputBuffer.of_both_ends(OUTPUT_CAP)
    try:
        command = sandbox.runtime.run(Run(list(check.argv), sandbox.environment, check.timeout_secs, OUTPUT_CAP))
    except ValueError as error:
        raise MurError("E-RUN-007", f"the check cannot be started: {error}", "put it in a script") from None
    with closing(command):
        await command.communicate(streams[0].write, streams[1].write)
    stdout, stderr = (
        stream.text(sandbox.secrets, size).replace("\0", "\ufffd")
        for stream, size in zip(streams, command.sizes, strict=True)
    )
    status: CheckStatus = "timed_out" if command.timed_out else "fail" if command.exit_code else "pass"
    notes = [f"The check was stopped after {check.timeout_secs:g} s."] if command.timed_out else []
    if status != "pass" and command.exited:
        notes += limit_notes(sandbox.plan, command.exited, stdout + stderr)
    exit_code, seconds = None if command.timed_out else command.exit_code, command.event("").duration_ms / 1000
    return CheckResult(status, exit_code, stdout, stderr, seconds, command.sizes, tuple(notes))


async def lacks_program(sandbox: RecordedSandbox, check: Check) -> bool:
    """Whether a check's program is absent. One named by a relative path may be the agent's to write, and never is."""
    program = check.argv[0]
    if "/" in program and not program.startswith("/"):
        return False
    return (await run_check(sandbox, Check(["sh", "-c", 'command -v "$0"', program]))).status != "pass"


async def kill_processes(sandbox: RecordedSandbox) -> None:
    """Returns when no process that a command has started is left."""
    sandbox.runtime.purge()
    await put(sandbox.runtime, "/", ())  # writes nothing, but starts only once they are gone


async def deliver_files(sandbox: RecordedSandbox, files: Mapping[str, Path]) -> None:
    """Lays files and folders over the working folder, in place of what has their names. Raises MurError."""
    cwd = str(sandbox.filesystem.cwd)
    for name, source in files.items():
        target = PurePosixPath(name)
        if target.is_absolute() or ".." in target.parts or not (target.parts or source.is_dir()):
            raise MurError("E-IO-003", f"the check's file {name!r} is not a path inside the working folder")
        try:
            with open_source(resolve_own_links(source, sandbox.workspace.protection)) as fd:
                await overlay_tree(sandbox.runtime, cwd, target, fd)
        except OSError as error:
            raise io_error(error, f"copy the check's {source} to {cwd / target}") from None
