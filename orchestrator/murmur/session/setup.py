"""`sandbox.setup`: the commands that make a sandbox ready, before anything of the agent's runs in it."""

import asyncio
from dataclasses import dataclass, field

from murmur.engines.command import LATE_SECONDS, Command
from murmur.engines.sandbox import Sandbox
from murmur.errors import MurError, Notice, Notify
from murmur.manifest.capsule import Capsule
from murmur.secrets import Secrets
from murmur.session.logs import ProgramLog
from murmur.session.record import Record
from murmur.text import shorten
from murmur.trace import events
from murmur_sandbox.protocol import Run

SHOWN_LINES = 30  # of a command that failed
KEPT_CHARACTERS = 8 << 10


@dataclass
class Setup:
    capsule: Capsule
    sandbox: Sandbox
    record: Record
    log: ProgramLog
    secrets: Secrets
    notify: Notify
    _output: str = field(default="", init=False)  # the end of the present command's

    async def run(self, environment: dict[str, str]) -> None:
        """Raises MurError at the first command that fails."""
        deadline = self.capsule.manifest.capabilities.limits.deadline_seconds
        for index, line in enumerate(self.capsule.manifest.sandbox.setup.run):
            shown = self.secrets.mask(line)
            self.notify(Notice("note", f"set-up: {shown}"))
            self.log.write(f"$ {shown}")
            try:
                command = self.sandbox.run(Run(["sh", "-c", line], environment, deadline, None, merged=True))
            except ValueError as error:
                raise self._error(index, f"is too long to run: {error}") from None
            event = await self._attend(command, shown)
            if event.exit_code:
                raise self._failure(index, event, deadline)

    async def _attend(self, command: Command, line: str) -> events.Setup:
        """A command that is interrupted is still recorded."""
        self._output = ""
        command.control.write_eof()
        reading = asyncio.create_task(self._read(command))
        try:
            await self.sandbox.wait_for(command)
            await asyncio.wait([reading], timeout=LATE_SECONDS)
        finally:
            reading.cancel()
            command.close()
            event = self.record.setup(command.event(line), self._output)
        return event

    async def _read(self, command: Command) -> None:
        async for text in self.log.follow(command.stdout):
            self._output = (self._output + text)[-KEPT_CHARACTERS:]
            for line in _last_lines(text):
                self.notify(Notice("progress", line))

    def _failure(self, index: int, event: events.Setup, deadline: int) -> MurError:
        how, hint = f"failed with exit code {event.exit_code}", f"the output is in the session's {self.log.name}"
        if event.timed_out:
            how, hint = f"ran past its deadline of {deadline} s", "raise capabilities.limits.deadline_seconds"
        elif event.oom_killed:
            how, hint = "ran out of memory", "raise capabilities.resources.cgroup_memory_bytes"
        output = "".join(f"\n  │ {line}" for line in _last_lines(self._output))
        return self._error(index, f"`{shorten(event.command, 200)}` {how}{output}", hint)

    def _error(self, index: int, problem: str, hint: str | None = None) -> MurError:
        return self.capsule.error("E-RUN-015", ("sandbox", "setup", "run", index), problem, hint)


def _last_lines(text: str) -> list[str]:
    return [shorten(line, 300) for line in text.splitlines() if line.strip()][-SHOWN_LINES:]
