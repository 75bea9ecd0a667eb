"""The JSON of messages, tasks and events in A2A 0.3 and in A2A 1.0."""

import base64
import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, cast, get_args

from murmur.tasks.task import File, State, TaskStatus

Json = dict[str, Any]
Operation = Literal["send", "stream", "get", "cancel", "subscribe", "list"]


@dataclass(frozen=True)
class Dialect:
    """One version of A2A: its method names, and how it writes messages, tasks and updates as JSON."""

    version: str
    methods: dict[Operation, str]

    @property
    def has_kinds(self) -> bool:
        """Whether objects are marked with `kind`, as in 0.3.

        Version 1.0 wraps them in a key, and has Protobuf enums.
        """
        return self.version == "0.3"

    def message(self, role: Literal["user", "agent"], message_id: str, text: str, **ids: str | None) -> Json:
        return self._kind("message") | {
            "messageId": message_id,
            "role": role if self.has_kinds else f"ROLE_{role.upper()}",
            "parts": self._parts(text),
            **{name: value for name, value in ids.items() if value},
        }

    def task(self, status: TaskStatus, history_length: int | None = None, *, with_artifacts: bool = True) -> Json:
        """A task, with its last `history_length` messages, or with all of them if that is None."""
        task = self._kind("task") | {"id": status.task_id, "contextId": status.context_id}
        ids = {"taskId": status.task_id, "contextId": status.context_id}
        latest = status.history[::-1][:history_length]
        lists = {
            "artifacts": self.artifacts(status) if with_artifacts else [],
            "history": [self.message(each.role, each.id, each.text, **ids) for each in reversed(latest)],
        }
        return task | {"status": self._status(status)} | {name: value for name, value in lists.items() if value}

    def sent(self, status: TaskStatus, history_length: int | None) -> Json:
        """The result of a send, and the first event of a stream."""
        task = self.task(status, history_length)
        return task if self.has_kinds else {"task": task}

    def updates(self, status: TaskStatus, *, last: bool) -> Iterator[Json]:
        ids = {"taskId": status.task_id, "contextId": status.context_id}
        for artifact in self.artifacts(status) if status.is_final else ():
            update = ids | {"artifact": artifact, "lastChunk": True}
            yield self._kind("artifact-update") | update if self.has_kinds else {"artifactUpdate": update}
        change = ids | {"status": self._status(status)}
        yield self._kind("status-update") | change | {"final": last} if self.has_kinds else {"statusUpdate": change}

    def artifacts(self, status: TaskStatus) -> list[Json]:
        if status.state == "input-required":
            return [{"artifactId": "prompt", "name": "prompt", "parts": self._parts(status.note)}]
        files = [
            {"artifactId": f"out/{file.name}", "name": file.name, "parts": [self._file(file)]} for file in status.files
        ]
        if status.answer or status.state == "completed":
            return [{"artifactId": "result", "name": "result", "parts": self._parts(status.answer)}, *files]
        return files

    def _file(self, file: File) -> Json:
        kind, compression = mimetypes.guess_type(f"/{file.name}")
        media_type = kind if kind and not compression else "application/octet-stream"
        data = base64.b64encode(file.data).decode()
        if self.has_kinds:
            return {"kind": "file", "file": {"name": file.name, "mimeType": media_type, "bytes": data}}
        return {"filename": file.name, "mediaType": media_type, "raw": data}

    def _status(self, status: TaskStatus) -> Json:
        state = status.state if self.has_kinds else f"TASK_STATE_{status.state.upper().replace('-', '_')}"
        time = datetime.fromtimestamp(status.changed, UTC).isoformat(timespec="milliseconds")
        value: Json = {"state": state, "timestamp": time.replace("+00:00", "Z")}
        if status.note:
            ids = {"taskId": status.task_id, "contextId": status.context_id}
            value["message"] = self.message("agent", status.note_id, status.note, **ids)
        return value

    def _parts(self, text: str) -> list[Json]:
        return [self._kind("text") | {"text": text}]

    def _kind(self, kind: str) -> Json:
        return {"kind": kind} if self.has_kinds else {}


V0_3 = Dialect(
    "0.3",
    {
        "send": "message/send",
        "stream": "message/stream",
        "get": "tasks/get",
        "cancel": "tasks/cancel",
        "subscribe": "tasks/resubscribe",
        "list": "tasks/list",
    },
)
V1_0 = Dialect(
    "1.0",
    {
        "send": "SendMessage",
        "stream": "SendStreamingMessage",
        "get": "GetTask",
        "cancel": "CancelTask",
        "subscribe": "SubscribeToTask",
        "list": "ListTasks",
    },
)


def read_state(text: str) -> State:
    """Parses a task's state, as either version spells it. Raises ValueError."""
    state = text.removeprefix("TASK_STATE_").lower().replace("_", "-")
    if state not in get_args(State):
        raise ValueError("is not a task's state")
    return cast(State, state)


def bare_events(status: TaskStatus, *, last: bool) -> Iterator[tuple[str, Json]]:
    """Yields a status in Murmur's own stream format: named events, with no JSON-RPC around them."""
    for artifact in V0_3.artifacts(status):
        yield "artifact", {"id": status.task_id, "artifact": artifact}
    if status.answer:
        yield "text", {"id": status.task_id, "text": status.answer, "final": True}
    detail = {"state": status.state, "message": status.note, **({"response": status.answer} if status.answer else {})}
    yield "status", {"id": status.task_id, "status": detail, "final": last}
