"""The events of `trace.jsonl`. Each field has a default, because older traces lack many of them."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self, dataclass_transform

FORMAT_VERSION = 1


def _nullable() -> Any:
    """A field that is written as null. Any other is left out when it is None."""
    return field(default=None, metadata={"written": "always"})


def _flag() -> Any:
    """A field that is written only when true."""
    return field(default=False, metadata={"written": "when true"})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Fields:
    """Each subclass is a frozen dataclass. They share this `__init__`, since making one for each slows a start."""

    _written: ClassVar[dict[str, str | None]]  # by field: "always", "when true", or None for when it has a value

    def __init_subclass__(cls) -> None:
        made = dataclass(cls, frozen=True, kw_only=True, init=False)
        cls._written = {each.name: each.metadata.get("written") for each in fields(made)}  # type: ignore[arg-type]

    def __init__(self, **values: Any) -> None:
        if unknown := values.keys() - self._written.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown.pop()}")
        vars(self).update(values)

    def but(self, **changes: Any) -> Self:
        """A quicker `dataclasses.replace`, for the events of every turn."""
        return type(self)(**vars(self) | changes)


class Event(_Fields):
    event_type: ClassVar[str]

    event_id: str | None = None
    parent_id: str | None = _nullable()
    session_id: str = ""
    timestamp: int | None = None  # Unix milliseconds; for anything with a duration, its end

    def to_json(self) -> dict[str, Any]:
        line: dict[str, Any] = {"event_type": self.event_type}
        for name, written in self._written.items():
            value = getattr(self, name)
            if written == "always" or (value if written == "when true" else value is not None):
                line[name] = value
        return line


class TurnEvent(Event):
    turn: int | None = None
    task_id: str | None = None


class SessionStart(Event):
    event_type = "session_start"

    capsule_name: str = ""
    capsule_version: str = ""
    model: str = ""
    max_turns: int = 0
    capabilities: tuple[str, ...] = ()
    tools_declared: tuple[str, ...] = ()
    system_prompt_source: str = "none"
    system_prompt_sha256: str | None = _nullable()
    format_version: int | None = None
    engine: str | None = None
    image: str | None = None
    network_allow: tuple[str, ...] | None = None


class TaskStart(Event):
    event_type = "task_start"

    task_id: str = ""
    context_id: str = ""
    source: str = ""
    message_parts_bytes: int = 0
    trace_id: str | None = None
    span_id: str | None = None
    parent_trace_id: str | None = _nullable()
    parent_span_id: str | None = _nullable()


class Inference(TurnEvent):
    event_type = "inference"

    input_tokens: int = 0
    output_tokens: int = 0
    decision: str = ""
    tool_name: str | None = _nullable()
    input_tokens_actual: int | None = None
    output_tokens_actual: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    message_ids: tuple[str, ...] = ()
    system_sha: str | None = None
    tools_sha: str | None = None
    response_sha: str | None = None
    message_shas: tuple[str, ...] | None = None
    duration_ms: int | None = None
    attempts: int | None = None
    calls: tuple[str, ...] | None = None  # a line for each call that the model asked for, before any runs
    cost_usd: float | None = None
    origin: str | None = None  # hook:<name>, for a call that a hook made
    model: str | None = None


class ToolCall(TurnEvent):
    event_type = "tool_call"

    tool_name: str = ""
    tool_call_id: str | None = None
    input: Any = None
    input_bytes: int = 0
    output_bytes: int = 0
    duration_ms: int = 0
    status: str = ""
    output: str | None = None
    denied_by: str | None = None  # the hook that kept it from running


class Shell(TurnEvent):
    event_type = "shell"

    binary: str | None = None
    command: str = ""
    exit_code: int = 0
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    duration_ms: int = 0
    timed_out: bool = _flag()
    oom_killed: bool = _flag()
    truncated: bool = _flag()


class Network(TurnEvent):
    event_type = "network"

    decision: str = ""
    host: str = ""
    port: int | None = _nullable()
    scheme: str | None = None
    rule: str | None = None
    reason: str | None = None
    count: int = 1
    bytes_sent: int = 0
    bytes_received: int = 0
    duration_ms: int = 0
    error: str | None = None  # why an allowed connection could not be made
    in_setup: bool = _flag()


class Setup(TurnEvent):
    event_type = "setup"

    command: str = ""
    exit_code: int = 0
    duration_ms: int = 0
    timed_out: bool = _flag()
    oom_killed: bool = _flag()
    output: str | None = None  # its end


class SkillCall(TurnEvent):
    event_type = "skill_call"

    skill_name: str = ""
    output_bytes: int = 0
    duration_ms: int = 0
    status: str = ""


class Compaction(TurnEvent):
    event_type = "compaction"

    tokens_before: int = 0
    tokens_after: int = 0


class CompactionDeclined(TurnEvent):
    event_type = "compaction_declined"

    tokens: int = 0
    reason: str = ""


class ContextSeed(Event):
    event_type = "context_seed"

    task_id: str | None = None
    hook_name: str = ""
    tokens: int = 0
    proposed_tokens: int = 0
    budget_tokens: int = 0
    outcome: str = ""
    message_ids: tuple[str, ...] = ()
    reason: str | None = None


class HookDispatchError(Event):
    event_type = "hook_dispatch_error"

    hook_name: str = ""
    event: str = ""
    arm: str = ""


class HookReport(TurnEvent):
    event_type = "hook_report"

    hook_name: str = ""
    figures: Any = None  # numbers, by name


class TaskReopened(Event):
    event_type = "task_reopened"

    task_id: str | None = None
    hook_name: str = ""
    reason: str = ""
    reopen_number: int = 0


class A2aTaskReceived(Event):
    event_type = "a2a_task_received"

    task_id: str = ""
    context_id: str = ""
    message_id: str = ""
    traceparent_from_caller: str | None = _nullable()
    caller: str | None = None  # the name that goes with the token that it sent


class A2aSend(Event):
    event_type = "a2a_send"

    peer_url: str = ""
    message_id: str = ""
    task_id: str | None = _nullable()  # the peer's own
    context_id: str | None = _nullable()
    traceparent: str | None = _nullable()
    peer: str | None = None  # its name in the manifest


class Commits(Event):
    event_type = "commits"

    branches: tuple[str, ...] = ()
    heads: tuple[str, ...] = ()  # the commit of each
    error: str | None = None  # why they were not brought back


class TaskEnd(Event):
    event_type = "task_end"

    task_id: str = ""
    exit_status: str = ""
    duration_ms: int = 0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tool_calls: int = 0
    shell_calls: int = 0
    reopen_count: int = 0
    error: str | None = None


class SessionEnd(Event):
    event_type = "session_end"

    total_turns: int = 0
    total_input_tokens: int = 0
    total_output_tokens: int = 0
    total_tool_calls: int = 0
    total_shell_calls: int = 0
    duration_ms: int = 0
    exit_status: str = ""
    error: str | None = None
