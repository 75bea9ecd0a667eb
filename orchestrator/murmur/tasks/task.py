"""A task, the message that it came in, and what a caller may know of it."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from murmur.ids import new_id
from murmur.tasks.history import History

State = Literal[
    "submitted", "working", "input-required", "auth-required", "completed", "failed", "canceled", "rejected"
]

OWNER = ""  # as a caller's name: whoever launched the capsule
CHAIN_HEADER = "murmur-chain"
IN_FOLDER = "in"  # for attached files: at the workdir's top, one could take the name of the trace


@dataclass(frozen=True)
class File:
    """A file that comes with a message, or that a task returns."""

    name: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Envelope:
    """The metadata of a message: its id, its sender, and the calls that led to it."""

    message_id: str
    caller: str = OWNER
    traceparent: str | None = None
    chain: tuple[str, ...] = ()  # the queues of the capsules that are waiting for the answer


@dataclass(frozen=True)
class IncomingMessage:
    """A caller's message, which starts a task, adds to one, or answers a task's question."""

    text: str
    envelope: Envelope
    context_id: str | None = None
    task_id: str | None = None  # the task that it adds to, or whose question it answers
    files: tuple[File, ...] = ()

    @property
    def full_text(self) -> str:
        """The text for the agent: the message's own, and the paths of its attached files."""
        listing = "".join(f"\n- {IN_FOLDER}/{file.name}" for file in self.files)
        return f"{self.text}\n\nAttached files:{listing}".lstrip() if self.files else self.text


@dataclass(frozen=True)
class Task:
    """One request to a session: its text, and where it came from."""

    text: str
    source: Literal["task_md", "a2a", "exec"] = "task_md"
    file: Path | None = None  # what it was read from
    id: str = field(default_factory=lambda: new_id("tsk"))
    context_id: str = field(default_factory=lambda: new_id("ctx"))
    envelope: Envelope | None = None

    @property
    def caller(self) -> str:
        return self.envelope.caller if self.envelope else OWNER


@dataclass(frozen=True)
class TaskStatus:
    """What a caller can see of a task at one moment: its state, its history, and any answer, question or files."""

    task_id: str
    context_id: str
    state: State
    answer: str = ""
    note: str = ""  # the question that it waits on, or why it ended badly
    changed: float = field(default_factory=time.time)
    files: tuple[File, ...] = ()  # that it made
    history: History = ()

    @property
    def note_id(self) -> str:
        """The id of the note, as a message."""
        return f"{self.task_id}-{self.changed:.6f}"

    @property
    def is_final(self) -> bool:
        return self.state in ("completed", "failed", "canceled", "rejected")

    @property
    def is_busy(self) -> bool:
        """Whether the task is queued or running, and needs no input from its caller."""
        return self.state in ("submitted", "working")
