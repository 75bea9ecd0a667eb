"""`--resume`: finds the stored conversation of a recorded session."""

from pathlib import Path

from murmur.agent.conversation.history import Resumed, conversation_store
from murmur.agent.conversation.store import ContextKey, thread_to
from murmur.errors import MurError
from murmur.manifest.capsule import Capsule
from murmur.trace import events
from murmur.trace.addresses import resolve_address, resolve_in_project
from murmur.trace.reader import read_events


def find_resumed(capsule: Capsule, address: str, workdir: Path | None) -> Resumed:
    """The conversation of the session at `address`, up to its last stored task. Raises MurError if it has none."""
    store = conversation_store(capsule)
    if not store:
        raise capsule.error("E-RUN-014", ("context", "record"), "is off, so there is nothing to resume", "remove it")
    trace = resolve_address(address, workdir) if workdir else resolve_in_project(address, capsule.folder)
    keys: dict[str, ContextKey] = {}
    for event in read_events(trace):
        if isinstance(event, events.A2aTaskReceived):
            keys[event.task_id] = ContextKey(event.caller or "", event.context_id)
        elif isinstance(event, events.TaskStart):
            keys.setdefault(event.task_id, ContextKey("", event.context_id))
    for task_id, key in reversed(keys.items()):
        stored = store.read(key)
        if last := next((each for each in stored if each.task_id == task_id), None):
            return Resumed(key, thread_to(last, stored))
    hint = "it may be another capsule's, have run with `context.record: off`, or have passed context.retain"
    raise MurError("E-RUN-014", f"{store.folder} holds no conversation of {trace.parent.name}", hint)
