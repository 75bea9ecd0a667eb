"""Runs a recorded session again with no model, through the real loop and sandbox, and finds changed results."""

import difflib
import json
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from murmur.drivers.messages import Block, DriverError, Message, PromptPrefix, Reply, StopReason, parse_block
from murmur.errors import MurError
from murmur.manifest.artifacts import Artifact
from murmur.manifest.capsule import Capsule
from murmur.manifest.inference import Compaction, Inference
from murmur.tasks.task import Task
from murmur.trace import events
from murmur.trace.bodies import read_body
from murmur.trace.reader import read_events

NEVER_COMPACT = Compaction.model_construct(threshold=math.inf)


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
            case events.Inference(lost_messages=int()):
                problem = f"{trace} lacks the line of a turn before turn {event.turn}, so it cannot be replayed"
                raise MurError("E-TRC-001", problem, "record a session again")
            case events.Inference(origin=None):
                if event.task_id not in tasks:
                    question, _ = _read(trace, (event.message_shas or [None])[-1])
                    task = Task(Message("user", question).text, context_id=context_id)
                    tasks[event.task_id] = RecordedTask(task, [], [])
                content, stop_reason = _read(trace, event.response_sha)
                tasks[event.task_id].replies.append(Reply(Message("assistant", content), stop_reason))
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


@dataclass(frozen=True)
class Difference:
    """A tool call whose result differs from the recording, with a unified diff of the two."""

    call: events.ToolCall
    diff: list[str]


class Replay:
    """Replays a recording.

    As the session's driver it gives the recorded replies; as its observer it compares results.
    """

    def __init__(self, recording: Recording, on_difference: Callable[[Difference], None]) -> None:
        self.model = recording.start.model
        self.tasks = [each.task for each in recording.tasks]
        self.compared = 0
        self.differences = 0
        self._recording = recording
        self._on_difference = on_difference
        self._replies: deque[Reply] = deque()
        self._calls: deque[events.ToolCall] = deque()

    def adapt(self, capsule: Capsule, *, live: bool) -> Capsule:
        """The capsule as it is replayed: it ends after the recorded tasks, and keeps its outputs to compare.

        It stores no conversation, and has no retention, which might remove the very session that is being replayed.
        With no model, it has nothing to pay for, and nothing to write a summary with.
        """
        capsule = capsule.amended(inference=capsule.manifest.inference or Inference.model_construct())
        capsule = capsule.amended("inference", max_turns=max(self._recording.start.max_turns, 1))
        capsule = capsule.amended("trace", capture="content", retain=None)
        capsule = capsule.amended("context", record=False)
        capsule = capsule.amended("lifecycle", task_acceptance="none", after_task="exit")
        capsule = capsule.amended("inference", pricing=None, budget=None, compaction=NEVER_COMPACT)
        if live:
            return capsule
        capsule = capsule.amended(artifacts=[*map(_offline, capsule.manifest.artifacts)])
        setup_allow = [*capsule.manifest.capabilities.network.allow, *capsule.manifest.sandbox.setup.allow]
        if capsule.manifest.sandbox.setup.run:  # without what it installs, every result would differ
            capsule = capsule.amended("sandbox", "setup", allow=setup_allow)
        return capsule.amended("capabilities", "network", allow=[], peers={})

    async def reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        if not self._replies:
            raise DriverError("the recording ends here, before an answer")
        return self._replies.popleft()

    async def close(self) -> None:
        pass

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TaskStart):
            recorded = next(each for each in self._recording.tasks if each.task.id == event.task_id)
            self._replies, self._calls = deque(recorded.replies), deque(recorded.calls)
        elif isinstance(event, events.ToolCall) and self._calls:
            self._compare(self._calls.popleft(), event)

    def _compare(self, recorded: events.ToolCall, replayed: events.ToolCall) -> None:
        # A path may hold the session's id, which is bound to differ.
        now = replace(replayed, output=(replayed.output or "").replace(replayed.session_id, recorded.session_id))
        lines = [(call.output or "").split("\n") for call in (recorded, now)]
        diff = list(difflib.unified_diff(lines[0], lines[1], "recorded", "replayed", lineterm=""))
        self.compared += 1
        if diff:
            self.differences += 1
            self._on_difference(Difference(replayed, diff))


def _offline(entry: Artifact) -> Artifact:
    """The Grafana hook's grant opens no connection."""
    if not entry.capabilities or entry.runtime != "hook" or entry.name == "murmur-hook-grafana":
        return entry
    return entry.model_copy(update={"capabilities": entry.capabilities.model_copy(update={"network": None})})
