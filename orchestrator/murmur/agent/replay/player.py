"""Runs a recorded session again with no model, through the real loop and sandbox, and finds changed results."""

import difflib
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from murmur.agent.replay.recording import Recording
from murmur.drivers.messages import DriverError, Message, PromptPrefix, Reply
from murmur.manifest.artifacts import Artifact
from murmur.manifest.capsule import Capsule
from murmur.manifest.inference import Compaction, Inference
from murmur.trace import events

NEVER_COMPACT = Compaction.model_construct(threshold=math.inf)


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

    async def reply(self, brief: PromptPrefix, messages: Sequence[Message]) -> Reply:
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
