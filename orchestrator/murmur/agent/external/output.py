"""Reads an agent's answer, or its failure, from its stdout."""

import json
import re
from typing import Protocol

from murmur.agent.external.presets import Line, Preset
from murmur.engines.command import OutputBuffer
from murmur.secrets import Secrets
from murmur.text import join_surrogates

MAX_LINE_BYTES = 16 << 20  # a longer one holds a tool's result, and is passed over
MAX_ANSWER_BYTES = 1 << 20


class AgentOutput(Protocol):
    """What an agent has said of its work. Read it once its stdout has ended."""

    conversation: str  # the id with which it can go on
    failure: str | None
    has_ended: bool  # whether it has said how its work ended

    @property
    def answer(self) -> str: ...

    async def write(self, data: bytes) -> None: ...


class TextOutput:
    """The `AgentOutput` of any command: all that it prints is its answer."""

    conversation = ""
    failure: str | None = None
    has_ended = False

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._printed = OutputBuffer.of_both_ends(MAX_ANSWER_BYTES)

    async def write(self, data: bytes) -> None:
        await self._printed.write(data)

    @property
    def answer(self) -> str:
        return self._printed.text(self._secrets).strip()


class JsonLinesOutput:
    """The `AgentOutput` of a preset, which prints its progress as lines of JSON."""

    def __init__(self, preset: Preset) -> None:
        self.answer = self.conversation = ""
        self.failure: str | None = "it ended with no result"
        self.has_ended = False
        self._preset = preset
        self._line = bytearray()

    async def write(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._read(self._line + piece)
            self._line.clear()
        if len(self._line) < MAX_LINE_BYTES:
            self._line += rest

    def _read(self, data: bytearray) -> None:
        try:
            line = json.loads(data)
        except (ValueError, RecursionError):
            return
        preset = self._preset
        if re.fullmatch(r"\w[\w-]{0,99}", found := _text(line, preset.conversation) or ""):  # it will be an argument
            self.conversation = found
        if (answer := _text(line, preset.answer)) is not None:
            self.answer = answer
        if _text(line, preset.success) is not None:
            self.failure, self.has_ended = None, True
        if (failure := _text(line, preset.failure)) is not None:
            self.failure, self.has_ended = failure or "it gave no reason", True


def _text(line: object, kind: Line) -> str | None:
    """The text of a line of this kind, or None if it is of another."""
    if any(_at(line, path) != wanted for path, wanted in kind.when.items()):
        return None
    found = next(filter(None, (_at(line, path) for path in kind.texts)), "")
    return join_surrogates("; ".join(map(str, found)) if isinstance(found, list) else str(found), "replace")


def _at(value: object, path: str) -> object:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
