"""Installs and runs the programs of tools and hooks, which take all their input at once and then exit."""

from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from murmur.artifacts.resolve import ResolvedArtifact
from murmur.engines.command import OutputBuffer
from murmur.errors import MurError
from murmur.sandbox.core import SandboxCore
from murmur.sandbox.file_records import file_records
from murmur.sandbox.limit_notes import limit_notes
from murmur.sandbox.transfer import pieces, put
from murmur.text import compact_json
from murmur_sandbox.protocol import Run

ARTIFACTS_FOLDER = "/tmp/.murmur"  # a place that every sandbox can write to and run from
MAX_OUTPUT_BYTES = 16 << 20
MAX_STDERR_BYTES = 16 << 10

_START_HINTS = {  # by the kernel's reason for not starting a program
    "Exec format error": "a script must begin with a line such as #!/bin/sh, and a binary must suit the sandbox",
    "No such file or directory": "the image must have the interpreter on its #! line, which must not end in CRLF",
}


@dataclass(frozen=True)
class ProgramResult:
    """The output of one run of an `Executable`, and how it ended."""

    code: int
    stdout: bytes
    stderr: str  # only its last bytes
    timed_out: bool
    overflowed: bool
    stderr_is_cut: bool
    notes: list[str]  # on the limits that it ran into


@dataclass(frozen=True)
class Executable:
    """A tool's or a hook's program in a sandbox, ready to be run once for each call."""

    sandbox: SandboxCore
    argv: list[str]
    environment: dict[str, str]
    deadline: float

    async def run(self, stdin: bytes) -> ProgramResult:
        """Runs the program to its end. It is killed if it writes too much. Raises MurError if the sandbox is lost."""
        stdout, stderr = OutputBuffer(MAX_OUTPUT_BYTES, 0), OutputBuffer(0, MAX_STDERR_BYTES)

        async def keep_or_kill(data: bytes) -> None:
            await stdout.write(data)
            if stdout.written > stdout.kept:
                command.signal("SIGKILL")

        run = Run(self.argv, self.environment, self.deadline, has_input=True)
        with closing(self.sandbox.runtime.run(run)) as command:
            await command.communicate(keep_or_kill, stderr.write, pieces([stdin]))
        stderr_text = self._with_hint(bytes(stderr).decode(errors="replace"))
        overflowed, is_cut = stdout.written > stdout.kept, stderr.written > stderr.kept
        notes = list(limit_notes(self.sandbox.plan, command.exited, stderr_text)) if command.exited else []
        return ProgramResult(
            command.exit_code, bytes(stdout), stderr_text, command.timed_out, overflowed, is_cut, notes
        )

    def _with_hint(self, stderr: str) -> str:
        """Adds a hint to stderr if it says that the kernel could not start the program."""
        program, _, reason = stderr.rstrip().partition(": ")
        if program == self.argv[0] and reason in _START_HINTS:
            return f"{program}: {reason}; {_START_HINTS[reason]}\n"
        return stderr


def artifact_program(artifact: ResolvedArtifact) -> list[str]:
    return [f"{ARTIFACTS_FOLDER}/{artifact.entry.name}/{artifact.package.payload}"]


def artifact_variables(artifact: ResolvedArtifact) -> dict[str, str]:
    config = artifact.entry.config
    return {} if config is None else {"MURMUR_ARTIFACT_CONFIG": compact_json(config).decode()}


async def unpack(artifact: ResolvedArtifact, sandbox: SandboxCore) -> None:
    """Writes an artifact's files in the sandbox. They cross the channel, so the engine need share no disk."""
    name, files = artifact.entry.name, artifact.package.files
    records = (file_records(path, file.data, 0o755 if file.executable else 0o644) for path, file in files.items())
    try:
        await put(sandbox.runtime, f"{ARTIFACTS_FOLDER}/{name}", chain.from_iterable(records))
    except OSError as error:
        hint = "its files go in /tmp, which holds half of capabilities.resources.cgroup_memory_bytes"
        raise MurError("E-RUN-011", f"cannot unpack {name} in the sandbox: {error.strerror}", hint) from None
