"""Programs in a sandbox that take their input whole and give their output whole, and how they get there."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from murmur.artifacts.resolve import Resolved
from murmur.engines.bootstrap import program_command
from murmur.engines.channel import Stream
from murmur.engines.command import LATE_SECONDS, Command
from murmur.engines.sandbox import Sandbox
from murmur.errors import MurError
from murmur.text import compact_json, shorten
from murmur_sandbox.protocol import CHUNK, Run

ARTIFACTS_FOLDER = "/tmp/.murmur"  # a place that every sandbox can write to and run from
MAX_OUTPUT_BYTES = 16 << 20
MAX_STDERR_BYTES = 16 << 10
UNPACK_SECONDS = 120

_START_HINTS = {  # by the kernel's reason for not starting a program
    "Exec format error": "a script must begin with a line such as #!/bin/sh, and a binary must suit the sandbox",
    "No such file or directory": "the image must have the interpreter on its #! line, which must not end in CRLF",
}


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: bytes
    stderr: str  # its end
    timed_out: bool
    overflowed: bool
    stderr_is_cut: bool


@dataclass(frozen=True)
class Executable:
    sandbox: Sandbox
    argv: list[str]
    environment: dict[str, str]
    deadline: float

    async def run(self, stdin: Iterable[bytes]) -> Finished:
        """Raises MurError if the sandbox is lost."""
        command = self.sandbox.run(Run(self.argv, self.environment, self.deadline, None))
        stdout, stderr = bytearray(), bytearray()
        feeding = asyncio.create_task(_feed(command.control, stdin))
        reading = [asyncio.create_task(_read(command, stdout)), asyncio.create_task(_read_end(command.stderr, stderr))]
        try:
            await self.sandbox.wait_for(command)
            await asyncio.wait(reading, timeout=LATE_SECONDS)
        finally:
            for task in (feeding, *reading):
                task.cancel()
            if not command.exited:
                command.signal("SIGKILL")
            command.close()
        timed_out, overflowed = bool(command.exited and command.exited.timed_out), len(stdout) > MAX_OUTPUT_BYTES
        said, is_cut = stderr.decode(errors="replace"), len(stderr) == MAX_STDERR_BYTES
        return Finished(command.exit_code, bytes(stdout), self._explained(said), timed_out, overflowed, is_cut)

    def _explained(self, stderr: str) -> str:
        program, _, reason = stderr.rstrip().partition(": ")
        if program == self.argv[0] and reason in _START_HINTS:
            return f"{program}: {reason}; {_START_HINTS[reason]}\n"
        return stderr


def artifact_program(artifact: Resolved) -> list[str]:
    return [f"{ARTIFACTS_FOLDER}/{artifact.entry.name}/{artifact.package.payload}"]


def artifact_variables(artifact: Resolved) -> dict[str, str]:
    config = artifact.entry.config
    return {} if config is None else {"MURMUR_ARTIFACT_CONFIG": compact_json(config).decode()}


async def unpack(artifact: Resolved, sandbox: Sandbox, environment: Mapping[str, str]) -> None:
    """Over the channel, so that the engine need share no disk with the host."""
    name = artifact.entry.name
    argv = [*program_command("programs/unpack"), f"{ARTIFACTS_FOLDER}/{name}"]
    finished = await Executable(sandbox, argv, dict(environment), UNPACK_SECONDS).run(_packed(artifact))
    if finished.code:
        hint = "its files go in /tmp, which holds half of capabilities.resources.cgroup_memory_bytes"
        raise MurError("E-RUN-011", f"cannot unpack {name} in the sandbox{last_words(finished.stderr)}", hint)


def last_words(stderr: str) -> str:
    return "".join(f": {shorten(line, 300)}" for line in stderr.strip().splitlines()[-1:])


async def _read_end(stream: Stream, kept: bytearray) -> None:
    with suppress(ConnectionError):
        while data := await stream.read():
            kept += data
            del kept[:-MAX_STDERR_BYTES]


async def _read(command: Command, kept: bytearray) -> None:
    with suppress(ConnectionError):
        while len(kept) <= MAX_OUTPUT_BYTES and (data := await command.stdout.read()):
            kept += data
    if len(kept) > MAX_OUTPUT_BYTES:
        command.signal("SIGKILL")


async def _feed(stdin: Stream, pieces: Iterable[bytes]) -> None:
    with suppress(ConnectionError):  # a program need not read its input
        for piece in pieces:
            for start in range(0, len(piece), CHUNK):
                await stdin.write(piece[start : start + CHUNK])
        stdin.write_eof()


def _packed(artifact: Resolved) -> Iterator[bytes]:
    for path, file in artifact.package.files.items():
        yield compact_json([path, len(file.data), file.executable]) + b"\n"
        yield file.data
