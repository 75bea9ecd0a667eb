"""`agent`: a program of the user's choice that works on the tasks, in place of our own turn loop."""

import re
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from murmur.manifest.fields import CommandLine, InvalidValueError, OneOrMany, Section, Text

PresetName = Literal["claude", "codex"]
ApiFamily = Literal["anthropic", "openai"]

PRESET_FAMILIES: dict[PresetName, ApiFamily] = {"claude": "anthropic", "codex": "openai"}
# Murmur's drivers for `inference.transport: process`.
PROCESS_DRIVERS: dict[str, PresetName] = {"murmur-driver-claude-code": "claude", "murmur-driver-codex-cli": "codex"}
TASK_MARK = "{task}"

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")


class AgentSection(Section):
    """`agent`: one of the presets, with further `args`; or any `command`, and where its `answer` is read."""

    preset: PresetName | None = None
    args: OneOrMany[Text] = Field(default=[])
    command: CommandLine | None = Field(None, examples=['[aider, --yes-always, -m, "{task}"]'])
    answer: Literal["stdout", "reply"] = "stdout"

    @property
    def name(self) -> str:
        return self.preset or PurePosixPath((self.command or [""])[0]).name

    @model_validator(mode="before")
    @classmethod
    def _preset_alone(cls, data: Any) -> Any:
        return {"preset": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _is_one_agent(self) -> Self:
        self.at_most_one("preset", "command")
        self.at_most_one("command", "args")
        self.at_most_one("preset", "answer")
        if not self.preset and not self.command:
            hint = "write claude, codex, or `command:` and a program's words"
            raise InvalidValueError("names no agent", hint, code="E-MAN-001")
        if any(TASK_MARK in script for script in _shell_scripts(self.command or [])):
            hint = f"""pass it as an argument, as in [sh, -c, 'my-agent "$1"', sh, "{TASK_MARK}"]"""
            raise InvalidValueError("would have a shell run the task's text", hint, key=("command",))
        return self


def _shell_scripts(command: list[str]) -> list[str]:
    """The words of a command line that a shell in it is given to run."""
    shells = [index for index, word in enumerate(command) if PurePosixPath(word).name in _SHELLS]
    flags = [index for index, word in enumerate(command) if re.fullmatch("-[a-z]*c[a-z]*", word)]
    return [word for index in flags if shells and shells[0] < index for word in command[index + 1 : index + 2]]
