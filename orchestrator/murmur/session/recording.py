"""A session that was recorded with its bodies, read back as tasks, replies and results."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from murmur.drivers.messages import Block, Call, Message, Opaque, Reply, Text, Usage
from murmur.errors import MurError
from murmur.session.tasks import Task
from murmur.trace import events
from murmur.trace.reader import read_events
from murmur.trace.writer import BLOBS_FOLDER


@dataclass(frozen=True)
class RecordedTask:
    task: Task
    replies: list[Reply]
    calls: list[events.ToolCall]


@dataclass(frozen=True)
class Recording:
    start: events.SessionStart
    tasks: list[RecordedTask]


def read_recording(trace: Path) -> Recording:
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
                    asked = _body(trace, (event.message_shas or [None])[-1])
                    text = Message("user", _content(trace, asked)).text
                    tasks[event.task_id] = RecordedTask(Task(text, context_id=context_id), [], [])
                tasks[event.task_id].replies.append(_reply(trace, event))
            case events.ToolCall() if event.task_id in tasks:
                tasks[event.task_id].calls.append(event)
    if not tasks:
        raise MurError("E-TRC-001", f"{trace} holds no reply of a model, so there is nothing to replay")
    return Recording(start, list(tasks.values()))


def _reply(trace: Path, event: events.Inference) -> Reply:
    body = _body(trace, event.response_sha)
    return Reply(Message("assistant", _content(trace, body)), body.get("stop_reason", "end_turn"), Usage())


def _body(trace: Path, sha: str | None) -> Any:
    blob = trace.with_name(BLOBS_FOLDER) / str(sha)
    if not re.fullmatch("[0-9a-f]{64}", str(sha)) or not blob.is_file():
        hint = "set `trace.capture: content` in the manifest, and record a session again"
        raise MurError("E-TRC-001", f"{trace} was recorded without its bodies", hint)
    data = blob.read_bytes()
    try:
        if hashlib.sha256(data).hexdigest() == sha and isinstance(body := json.loads(data), dict):
            return body
    except ValueError:
        pass
    raise MurError("E-TRC-001", f"{blob} is not the body that was recorded")


def _content(trace: Path, body: Any) -> tuple[Block, ...]:
    try:
        return tuple(map(_block, body["content"]))
    except (LookupError, TypeError):
        raise MurError("E-TRC-001", f"{trace} holds a message in a form that cannot be replayed") from None


def _block(value: Any) -> Block:
    if value["type"] == "text":
        return Text(value["text"])
    if value["type"] == "tool_call":
        return Call(value["id"], value["name"], value["input"])
    return Opaque(value["provider"], value["data"])
