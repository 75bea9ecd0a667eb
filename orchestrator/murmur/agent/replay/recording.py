"""A session that was recorded with its bodies, read back as tasks, replies and results."""

import json
from dataclasses import dataclass
from pathlib import Path

from murmur.drivers.messages import Block, Message, Reply, StopReason, parse_block
from murmur.errors import MurError
from murmur.tasks.task import Task
from murmur.trace import events
from murmur.trace.bodies import read_body
from murmur.trace.reader import read_events


@dataclass(frozen=True)
class RecordedTask:
    """One task of a recording, with the model's replies and the tool calls, in order."""

    task: Task
    replies: list[Reply]
    calls: list[events.ToolCall]


@dataclass(frozen=True)
class Recording:
    """A session that was recorded with its bodies, read back as tasks, replies and results."""

    start: events.SessionStart
    tasks: list[RecordedTask]


def read_recording(trace: Path) -> Recording:
    """Reads a trace and its bodies. Raises MurError if it cannot be replayed."""
    start, context_id = events.SessionStart(), ""
    tasks: dict[str | None, RecordedTask] = {}
    for event in read_events(trace):
        match event:
            case events.SessionStart():
                start = event
            case events.TaskStart():
                context_id = event.context_id
            case events.Inference(origin=None):
                if event.task_id not in tasks:
                    asked, _ = _read(trace, (event.message_shas or [None])[-1])
                    task = Task(Message("user", asked).text, context_id=context_id)
                    tasks[event.task_id] = RecordedTask(task, [], [])
                said, stop_reason = _read(trace, event.response_sha)
                tasks[event.task_id].replies.append(Reply(Message("assistant", said), stop_reason))
            case events.ToolCall() if event.task_id in tasks:
                tasks[event.task_id].calls.append(event)
    if not tasks:
        raise MurError("E-TRC-001", f"{trace} holds no reply of a model, so there is nothing to replay")
    return Recording(start, list(tasks.values()))


def _read(trace: Path, sha: str | None) -> tuple[tuple[Block, ...], StopReason]:
    """The blocks of a message or a reply, and why a reply stopped."""
    if (data := read_body(trace, sha or "")) is None:
        hint = "set `trace.capture: content` in the manifest, and record a session again"
        raise MurError("E-TRC-001", f"{trace} was recorded without its bodies", hint)
    try:
        body = json.loads(data)
        return tuple(map(_block, body["content"])), body.get("stop_reason", "end_turn")
    except (ValueError, LookupError, TypeError, RecursionError):
        raise MurError("E-TRC-001", f"{trace} holds a message in a form that cannot be replayed: {sha}") from None


def _block(value: object) -> Block:
    if block := parse_block(value):
        return block
    raise ValueError("not a block")
