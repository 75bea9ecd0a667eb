"""The tools of `capabilities.shell.allow`: one command each, run in the sandbox."""

import shlex
from collections.abc import Iterator
from typing import Any

from murmur.agent.contract import TaskContext
from murmur.agent.tools.contract import Invocation, ToolResult, refused
from murmur.drivers.messages import ToolSchema, tool_name
from murmur.engines.command import Command, OutputBuffer
from murmur.manifest.capsule import Capsule
from murmur.sandbox.limit_notes import limit_notes
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.spec import SandboxPlan
from murmur_sandbox.protocol import Run

OUTPUT_CAP = 16 << 10
MAX_ARGUMENT_BYTES = (128 << 10) - 1  # Linux's limit
SHELLS = ("ash", "bash", "dash", "fish", "ksh", "sh", "zsh")

_USAGE_NOTES = (
    "It runs in a sandbox, in the working folder, with no input and no terminal. Each call starts afresh, "
    "but files and background processes stay. Long output is cut in the middle. Only listed hosts can be reached."
)


def shell_programs(capsule: Capsule) -> dict[str, str]:
    """The programs that the model may run, by the names of their tools."""
    shell = capsule.manifest.capabilities.shell
    programs: dict[str, str] = {}
    for program in dict.fromkeys(shell.allow if shell else ()):
        name = tool_name(program)
        if name in programs:  # as g++ and g-- might
            name = f"{name[:58]}_{len(programs)}"
        programs[name] = program
    return programs


class ShellTool:
    """The tool that runs one allowed program: a shell with a script, or any other with arguments."""

    def __init__(self, sandbox: RecordedSandbox, name: str, program: str) -> None:
        self._sandbox = sandbox
        self._program = program
        takes = f"A {program} script" if program in SHELLS else f"The arguments of {program}, quoted as in a shell"
        command = {"type": "string", "description": f"{takes}."}
        parameters = {"type": "object", "properties": {"command": command}, "required": ["command"]}
        self.schema = ToolSchema(
            name, f"Runs {program}, and gives its exit code and output. {_USAGE_NOTES}", parameters
        )

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation:
        text = arguments.get("command")
        if not isinstance(text, str):
            return refused('This tool takes {"command": "<text>"}.')
        deadline = self._sandbox.capsule.manifest.capabilities.limits.deadline_seconds
        try:
            run = Run(self.argv(text), self._sandbox.environment, deadline, OUTPUT_CAP)
            command = self._sandbox.spawn(run, text, context.scope)
        except ValueError as error:
            return refused(f"The command was not run: {error}.")
        return _RunningCommand(command, text, deadline, self._sandbox.plan)

    def argv(self, text: str) -> list[str]:
        """The command line for the model's text. Raises ValueError for text that cannot be run."""
        if "\0" in text:
            raise ValueError("it holds a NUL character")
        if len(text.encode()) > MAX_ARGUMENT_BYTES:
            raise ValueError("it is over 128 KiB; write long content in several calls")
        if self._program in SHELLS:
            return [self._program, "-c", text]
        words = shlex.split(text)
        return words if words[:1] == [self._program] else [self._program, *words]  # models write both


class _RunningCommand:
    """The `Invocation` of a shell tool."""

    def __init__(self, command: Command, text: str, deadline: int, plan: SandboxPlan) -> None:
        self._command = command
        self._text = text
        self._deadline = deadline
        self._plan = plan
        self._stdout, self._stderr = OutputBuffer.of_both_ends(OUTPUT_CAP), OutputBuffer.of_both_ends(OUTPUT_CAP)

    async def wait(self) -> None:
        await self._command.communicate(self._stdout.write, self._stderr.write)

    def finish(self) -> ToolResult:
        command = self._command
        out, errors = map(self._decode, (self._stdout, self._stderr), command.sizes)
        text = f"$ {self._text}\nExit code: {command.exit_code}\nStdout:\n{out}\nStderr:\n{errors}"
        notes = "".join(f"\n[murmur] {note}" for note in self._notes(out + errors))
        return ToolResult(text + notes, not command.exited, command, self._text)

    def _decode(self, output: OutputBuffer, size: int) -> str:
        return output.text(self._plan.secrets, size).replace("\0", "\ufffd")

    def _notes(self, output: str) -> Iterator[str]:
        """Notes on how the command ended, which the model could not tell from its output."""
        exited = self._command.exited
        if not exited:
            yield "The task ended while the command was running."
            return
        if exited.purged:
            yield "Earlier commands had filled the process limit, so all their processes were killed first."
        if exited.timed_out:
            yield f"The command was stopped at its deadline of {self._deadline} s."
        yield from limit_notes(self._plan, exited, output)
        if exited.left_running:
            yield "Processes are still running in the background. Their output is dropped unless it goes to a file."
