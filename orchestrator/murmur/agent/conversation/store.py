"""Stored conversations: under `~/.murmur/conversations/<store>/`, a file for each context and a line for each task."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from murmur.agent.transcript import is_paired, message_json, parse_message
from murmur.disk import lock_folder, remove_temp_files, replace_file
from murmur.drivers.messages import Message, Opaque, Origin
from murmur.errors import MurError, io_error
from murmur.locations import murmur_home
from murmur.manifest.inference import ConversationRetention
from murmur.text import compact_json

MAX_READ_BYTES = 32 << 20  # from a file's end: some forty full context windows


class ContextKey(NamedTuple):
    """Identifies a conversation. Two callers who use one context id have separate conversations."""

    caller: str
    context_id: str


class StoredTask(NamedTuple):
    """The messages that one task added to its conversation: one line of the file."""

    task_id: str
    status: str
    time: float
    after: str | None  # the id of the message that these follow
    messages: Sequence[Message]
    seeds: Sequence[Message] = ()  # sent before them; kept apart, or the memory hook would seed them again


def store_name(text: str) -> str:
    """A file name for any text. Two texts never share one, even on a file system that ignores case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", text):
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
    return f"{re.sub(r'[^a-z0-9]+', '-', text.lower())[:40].strip('-')}+{digest}"


class ConversationStore:
    """A capsule's conversations on disk, kept within its retention limits."""

    def __init__(self, store: str, retain: ConversationRetention | None) -> None:
        self.folder = murmur_home() / "conversations" / store_name(store)
        self._retain = retain or ConversationRetention.model_construct()

    def read(self, key: ContextKey) -> list[StoredTask]:
        """A context's tasks, oldest first. A line that is incomplete or has expired is left out."""
        path = self._path(key)
        try:
            with path.open("rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size - MAX_READ_BYTES, 0))
                tasks = [task for task in map(parse_line, file) if task]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise io_error(error, f"read {path}") from None
        return [task for task in tasks if not self._has_expired(task.time)]

    def add(self, key: ContextKey, task: StoredTask) -> None:
        path, line = self._path(key), stored_line(task)
        try:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with lock_folder(self.folder):
                with path.open("ab+") as file:
                    file.seek(max(file.tell() - 1, 0))
                    is_torn = file.read(1) not in (b"", b"\n")
                    file.write(b"\n" * is_torn + line)
                if self._retain.max_messages or self._retain.max_age:
                    self._prune(key)
        except OSError as error:
            raise io_error(error, f"write {path}") from None

    def _prune(self, key: ContextKey) -> None:
        """Applies the retention limits.

        Only whole tasks are removed, so that no call loses its result. The newest always stays.
        """
        tasks = self.read(key)
        count = sum(len(task.messages) for task in tasks)
        while len(tasks) > 1 and count > (self._retain.max_messages or count):
            count -= len(tasks.pop(0).messages)
        remove_temp_files(self.folder, "*.jsonl")  # or they would keep what has expired
        replace_file(self._path(key), b"".join(map(_line, tasks)))
        for path in self.folder.glob("*.jsonl") if self._retain.max_age else ():
            if self._has_expired(path.stat().st_mtime):
                path.unlink()

    def _has_expired(self, moment: float) -> bool:
        return self._retain.max_age is not None and time.time() - moment > self._retain.max_age

    def _path(self, key: ContextKey) -> Path:
        return self.folder / f"{'@'.join(store_name(part) for part in reversed(key) if part)}.jsonl"


def thread_to(last: StoredTask, tasks: Sequence[StoredTask]) -> list[Message]:
    """The conversation as it stood when this task ended, as far back as it is kept."""
    by_last_message = {task.messages[-1].id: task for task in tasks}
    chain = [last]
    while before := by_last_message.pop(chain[-1].after or "", None):
        chain.append(before)
    return [message for task in reversed(chain) for message in (*task.seeds, *task.messages)]


def stored_line(task: StoredTask) -> bytes:
    """The line for a new task. Raises MurError if it is too long."""
    line = _line(task)
    if len(line) > MAX_READ_BYTES:  # it could not be read back, and would hide all that came before it
        raise MurError("E-IO-003", f"the task is over the limit of {MAX_READ_BYTES >> 20} MiB")
    return line


def _line(task: StoredTask) -> bytes:
    written = {"messages": [*map(_stored_json, task.messages)], "seeds": [*map(message_json, task.seeds)]}
    return compact_json(task._asdict() | written) + b"\n"


def parse_line(line: bytes) -> StoredTask | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        value = json.loads(line)
        messages, seeds = _messages(value["messages"]), _messages(value.get("seeds", ()))
        if messages and is_paired([*seeds, *messages]):
            after = value["after"] and str(value["after"])
            return StoredTask(str(value["task_id"]), str(value["status"]), float(value["time"]), after, messages, seeds)
    return None


def _messages(values: Iterable[Any]) -> list[Message]:
    return [_with_attachments(replace(parse_message(each), id=str(each["id"])), each) for each in values]


def _stored_json(message: Message) -> dict[str, Any]:
    """A message as a hook sees it, and beside that its origin and its attachments, each with its place."""
    if not message.origin:
        return message_json(message)
    placed = [block.to_json() | {"at": at} for at, block in enumerate(message.content) if isinstance(block, Opaque)]
    return message_json(message) | {"origin": message.origin._asdict(), "attachments": placed}


def _with_attachments(message: Message, stored: dict[str, Any]) -> Message:
    if "origin" not in stored:
        return message
    content = list(message.content)
    for each in stored["attachments"]:
        content.insert(each["at"], Opaque(str(each["provider"]), dict(each["data"])))
    return replace(message, content=tuple(content), origin=Origin(**stored["origin"]))
