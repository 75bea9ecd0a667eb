"""Runs a recorded session again with no model, through the real loop and sandbox, and finds changed results."""

import difflib
import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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

NO_REPLY = "holds no reply of a model, so there is nothing to replay"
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
    for event in replayable(trace):
        match event:
            case events.SessionStart():
                start = event
            case events.TaskStart():
                context_id = event.context_id
            case events.Inference(origin=None):
                if event.task_id not in tasks:
                    question, _ = read_message(trace, (event.message_shas or [None])[-1])
                    task = Task(question.text, context_id=context_id)
                    tasks[event.task_id] = RecordedTask(task, [], [])
                tasks[event.task_id].replies.append(Reply(*read_message(trace, event.response_sha)))
            case events.ToolCall() if event.task_id in tasks:
                tasks[event.task_id].calls.append(event)
    if not tasks:
        raise MurError("E-TRC-001", f"{trace} {NO_REPLY}")
    return Recording(start, list(tasks.values()))


def replayable(trace: Path) -> Iterator[events.Event]:
    """The events of a trace. Raises MurError if a turn's messages are lost."""
    for event in read_events(trace):
        if isinstance(event, events.Inference) and event.lost_messages is not None:
            problem = f"{trace} lacks the line of a turn before turn {event.turn}, so it cannot be replayed"
            raise MurError("E-TRC-001", problem, "record a session again")
        yield event


def recorded_body(trace: Path, sha: str | None) -> bytes:
    if (data := read_body(trace, sha or "")) is None:
        hint = "set `trace.capture: content` in the manifest, or pass `--capture content`, and record a session again"
        raise MurError("E-TRC-001", f"{trace} was recorded without its bodies", hint)
    return data


def read_message(trace: Path, sha: str | None) -> tuple[Message, StopReason]:
    """A recorded message or reply, and why a reply stopped."""
    data = recorded_body(trace, sha)
    try:
        body = json.loads(data)
        message = Message(body.get("role", "assistant"), tuple(map(_block, body["content"])))
        return message, body.get("stop_reason", "end_turn")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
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


class Comparison:
    """Compares the results of a replay's calls with the recorded ones. `steady` blanks out what is bound to differ."""

    def __init__(self, on_difference: Callable[[Difference], None], steady: Callable[[str], str] = str) -> None:
        self.compared = 0
        self.differences = 0
        self._on_difference = on_difference
        self._steady = steady

    def add(self, recorded: events.ToolCall, replayed: events.ToolCall) -> None:
        now = (replayed.output or "").replace(replayed.session_id, recorded.session_id)  # a path may hold it
        lines = [self._steady(output).split("\n") for output in (recorded.output or "", now)]
        diff = list(difflib.unified_diff(lines[0], lines[1], "recorded", "replayed", lineterm=""))
        self.compared += 1
        if diff:
            self.differences += 1
            self._on_difference(Difference(replayed, diff))


class Replay:
    """Replays a recording of our own turn loop.

    As the session's driver it gives the recorded replies; as its observer it compares results.
    """

    def __init__(self, recording: Recording, on_difference: Callable[[Difference], None]) -> None:
        self.model = recording.start.model
        self.tasks = [each.task for each in recording.tasks]
        self.comparison = Comparison(on_difference)
        self._recording = recording
        self._replies: deque[Reply] = deque()
        self._calls: deque[events.ToolCall] = deque()

    def adapt(self, capsule: Capsule, *, live: bool) -> Capsule:
        """The capsule as it is replayed, with the cap on turns that was recorded."""
        capsule = without_model(capsule, live=live).amended(agent=None)
        return capsule.amended("inference", transport="http", max_turns=max(self._recording.start.max_turns, 1))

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
            self.comparison.add(self._calls.popleft(), event)


def without_model(capsule: Capsule, *, live: bool) -> Capsule:
    """The capsule as it is replayed: it ends after the recorded tasks, and keeps its outputs to compare.

    It stores no conversation, and has no retention, which might remove the very session that is being replayed.
    With no model, it has nothing to pay for, and nothing to write a summary with.
    """
    capsule = capsule.amended(inference=capsule.manifest.inference or Inference.model_construct())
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


def _offline(entry: Artifact) -> Artifact:
    """The Grafana hook's grant opens no connection."""
    if not entry.capabilities or entry.runtime != "hook" or entry.name == "murmur-hook-grafana":
        return entry
    return entry.model_copy(update={"capabilities": entry.capabilities.model_copy(update={"network": None})})
