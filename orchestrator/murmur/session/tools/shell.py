"""The tools of `capabilities.shell.allow`: one command each, run in the sandbox."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from murmur.drivers.messages import ToolSchema, tool_name
from murmur.engines.command import Command, Output
from murmur.secrets import Secrets
from murmur.session.session import Session
from murmur.session.tools.contract import Invocation, ToolResult, refused
from murmur_sandbox.protocol import Run

OUTPUT_CAP = 16 << 10
MAX_ARGUMENT_BYTES = (128 << 10) - 1  # Linux's limit
SHELLS = ("ash", "bash", "dash", "fish", "ksh", "sh", "zsh")

_HABITS = (
    "It runs in a sandbox, in the working folder, with no input and no terminal. Each call starts afresh, "
    "but files and background processes stay. Long output is cut in the middle. Only listed hosts can be reached."
)
_LIMIT_SIGNALS = {128 + 24: "its limit of CPU time", 128 + 25: "the limit on a file's size"}


def shell_tools(session: Session) -> list["ShellTool"]:
    shell = session.capsule.manifest.capabilities.shell
    tools: dict[str, ShellTool] = {}
    for program in dict.fromkeys(shell.allow if shell else ()):
        name = tool_name(program)
        if name in tools:  # as g++ and g-- might
            name = f"{name[:58]}_{len(tools)}"
        tools[name] = ShellTool(session, name, program)
    return list(tools.values())


class ShellTool:
    def __init__(self, session: Session, name: str, program: str) -> None:
        self._session = session
        self._program = program
        takes = f"A {program} script" if program in SHELLS else f"The arguments of {program}, quoted as in a shell"
        command = {"type": "string", "description": f"{takes}."}
        parameters = {"type": "object", "properties": {"command": command}, "required": ["command"]}
        self.schema = ToolSchema(name, f"Runs {program}, and gives its exit code and output. {_HABITS}", parameters)

    def start(self, arguments: dict[str, Any]) -> Invocation:
        text = arguments.get("command")
        if not isinstance(text, str):
            return refused('This tool takes {"command": "<text>"}.')
        deadline = self._session.capsule.manifest.capabilities.limits.deadline_seconds
        try:
            command = self._session.sandbox.run(Run(self.argv(text), self._session.environment, deadline, OUTPUT_CAP))
        except ValueError as error:
            return refused(f"The command was not run: {error}.")
        return _Running(self._session, command, text, deadline)

    def argv(self, text: str) -> list[str]:
        """Raises ValueError for text that cannot be run."""
        if "\0" in text:
            raise ValueError("it holds a NUL character")
        if len(text.encode()) > MAX_ARGUMENT_BYTES:
            raise ValueError("it is over 128 KiB; write long content in several calls")
        if self._program in SHELLS:
            return [self._program, "-c", text]
        words = shlex.split(text)
        return words if words[:1] == [self._program] else [self._program, *words]  # models write both


class _Running:
    def __init__(self, session: Session, command: Command, text: str, deadline: int) -> None:
        self._session = session
        self._command = command
        self._text = text
        self._deadline = deadline

    async def wait(self) -> None:
        await self._session.sandbox.wait_for(self._command)

    def finish(self) -> ToolResult:
        command, exited = self._command, self._command.exited
        stdout, stderr = command.outputs()
        if not exited:
            with suppress(ConnectionError):
                command.signal("SIGKILL")
        command.close()
        out, errors = (_decode(output, self._session.secrets) for output in (stdout, stderr))
        text = f"$ {self._text}\nExit code: {command.exit_code}\nStdout:\n{out}\nStderr:\n{errors}"
        cut = bool(stdout.omitted or stderr.omitted)
        event = command.event(self._text).but(stdout_bytes=stdout.total, stderr_bytes=stderr.total, truncated=cut)
        return ToolResult(text + "".join(f"\n[murmur] {note}" for note in self._notes()), not exited, event)

    def _notes(self) -> Iterator[str]:
        """What the model could not tell from the output."""
        exited = self._command.exited
        if not exited:
            yield "The task ended while the command was running."
            return
        if exited.purged:
            yield "Earlier commands had filled the process limit, so all their processes were killed first."
        if exited.timed_out:
            yield f"The command was stopped at its deadline of {self._deadline} s."
        elif exited.oom_killed:
            yield "The sandbox ran out of memory, and a process was killed."
        elif exited.code in _LIMIT_SIGNALS:
            yield f"The command reached {_LIMIT_SIGNALS[exited.code]}."
        if exited.hit_process_limit:
            yield "The sandbox reached its process limit, and refused to start more."
        if exited.left_running:
            yield "Processes are still running in the background. Their output is dropped unless it goes to a file."


def _decode(output: Output, secrets: Secrets) -> str:
    if output.omitted:
        ends = secrets.mask_around_cut(output.head.decode(errors="replace"), output.tail.decode(errors="replace"))
        text = f"\n[murmur] {output.omitted:,} bytes were cut here.\n".join(ends)
    else:
        text = (output.head + output.tail).decode(errors="replace")
    return text.replace("\0", "\ufffd")
