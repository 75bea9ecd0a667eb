"""Replays an external agent: the real program runs again, and the gateway answers it from the recording."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from murmur.agent.external.presets import PRESETS
from murmur.agent.gateway.formats.contract import ModelRequest
from murmur.agent.gateway.sources import Position, ReplySource, take_reply
from murmur.agent.replay import NO_REPLY, Comparison, Difference, read_message, recorded_body, replayable, without_model
from murmur.drivers.messages import DriverError, PromptPrefix, Reply, Usage
from murmur.errors import MurError
from murmur.manifest.agent import AgentSection
from murmur.manifest.capsule import Capsule
from murmur.tasks.task import Task
from murmur.trace import events

_NO_TOOLS = PromptPrefix("").tools_body.sha


@dataclass(frozen=True)
class _RecordedTask:
    task: Task
    replies: list[tuple[Position, Reply]] = field(default_factory=list)
    calls: dict[str | None, events.ToolCall] = field(default_factory=dict)  # by their ids


class AgentReplay(ReplySource):
    """Replays the trace of an external agent. Raises MurError for one that cannot be replayed.

    As the gateway's source it gives the recorded replies; as the session's observer it compares results.
    """

    is_offline = True

    def __init__(self, trace: Path, on_difference: Callable[[Difference], None], *, stops_at_first: bool) -> None:
        self._stops_at_first = stops_at_first
        self._recorded: dict[str | None, _RecordedTask] = {}
        self._read_message = cache(partial(read_message, trace))
        for event in replayable(trace):
            self._add(trace, event)
        if not any(each.replies for each in self._recorded.values()):
            raise MurError("E-TRC-001", f"{trace} {NO_REPLY}")
        self.tasks = [each.task for each in self._recorded.values()]
        self._preset = next((name for name in PRESETS if name == self._start.agent), None)
        varying = self._preset and PRESETS[self._preset].varying
        self.comparison = Comparison(on_difference, partial(re.sub, varying, "…") if varying else str)

    def adapt(self, capsule: Capsule, *, live: bool) -> Capsule:
        """The capsule as it is replayed, with the agent and the model that were recorded."""
        start, agent = self._start, capsule.manifest.external_agent
        if self._preset and not (agent and agent.preset == self._preset):
            agent = AgentSection.model_construct(preset=self._preset)
        if not agent:  # a command is never taken from a trace
            problem = f"the recording is of {start.agent}, and there is no manifest that has its `agent.command`"
            raise MurError("E-TRC-001", problem, "replay it with the manifest that it had")
        capsule = without_model(capsule, live=live).amended(agent=agent).amended("inference", model=start.model or None)
        if agent.preset:  # a flag may have chosen it, in spite of the manifest's driver
            capsule = capsule.amended("inference", driver=None, provider=None)
        return capsule.amended("inference", max_turns=start.max_turns) if start.max_turns else capsule

    async def begin_task(self, task: Task) -> None:
        self._current = next(each for each in self._recorded.values() if each.task.id == task.id)

    async def play(self, request: ModelRequest) -> Reply:
        if reply := take_reply(self._current.replies, request):
            return reply
        raise DriverError("the recording ends here, before an answer")

    def __call__(self, event: events.Event) -> None:
        if self._stops_at_first and self.comparison.differences:  # the calls that the stop cuts short have no result
            return
        if isinstance(event, events.ToolCall) and (recorded := self._current.calls.pop(event.tool_call_id, None)):
            self.comparison.add(recorded, event)

    def _add(self, trace: Path, event: events.Event) -> None:
        match event:
            case events.SessionStart():
                self._start = event
            case events.TaskStart(source="exec"):
                problem = f"{trace} is of a program that had your terminal, and what you typed is not recorded"
                raise MurError("E-TRC-001", problem, "record a session of `mur run`")
            case events.TaskStart():
                text = recorded_body(trace, event.text_sha).decode(errors="replace")
                self._recorded[event.task_id] = _RecordedTask(Task(text, context_id=event.context_id))
            case events.Inference() if event.task_id in self._recorded:
                messages = [self._read_message(sha)[0] for sha in event.message_shas or ()]
                position = Position.of(messages, has_tools=event.tools_sha != _NO_TOOLS)
                message, stop_reason = read_message(trace, event.response_sha)
                usage = Usage(event.input_tokens, event.output_tokens, event.cached_tokens, event.cache_write_tokens)
                if not event.interrupted:  # the agent asked again, or did without
                    self._recorded[event.task_id].replies.append((position, Reply(message, stop_reason, usage)))
            case events.ToolCall() if event.task_id in self._recorded:
                self._recorded[event.task_id].calls[event.tool_call_id] = event
