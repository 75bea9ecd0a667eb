"""The events of `trace.jsonl`. Each field has a default, because older traces lack many of them."""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar

FORMAT_VERSION = 1


def _nullable() -> Any:
    """A field that is written as null. Any other is left out when it is None."""
    return field(default=None, metadata={"written": "always"})


def _flag() -> Any:
    """A field that is written only when true."""
    return field(default=False, metadata={"written": "when true"})


@dataclass(frozen=True, kw_only=True)
class Event:
    event_type: ClassVar[str]

    event_id: str | None = None
    parent_id: str | None = _nullable()
    session_id: str = ""
    timestamp: int | None = None  # Unix milliseconds; for anything with a duration, its end

    def to_json(self) -> dict[str, Any]:
        line: dict[str, Any] = {"event_type": self.event_type}
        for name, written in _layout(type(self)):  # type: ignore[arg-type]
            value = getattr(self, name)
            if written == "always" or (value if written == "when true" else value is not None):
                line[name] = value
        return line


@cache
def _layout(kind: type[Event]) -> list[tuple[str, str | None]]:
    return [(each.name, each.metadata.get("written")) for each in fields(kind)]


@dataclass(frozen=True, kw_only=True)
class TurnEvent(Event):
    turn: int | None = None
    task_id: str | None = None


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Setup(TurnEvent):
    event_type = "setup"

    command: str = ""
    exit_code: int = 0
    duration_ms: int = 0
    timed_out: bool = _flag()
    oom_killed: bool = _flag()
    output: str | None = None  # its end


@dataclass(frozen=True, kw_only=True)
class SkillCall(TurnEvent):
    event_type = "skill_call"

    skill_name: str = ""
    output_bytes: int = 0
    duration_ms: int = 0
    status: str = ""


@dataclass(frozen=True, kw_only=True)
class Compaction(TurnEvent):
    event_type = "compaction"

    tokens_before: int = 0
    tokens_after: int = 0


@dataclass(frozen=True, kw_only=True)
class CompactionDeclined(TurnEvent):
    event_type = "compaction_declined"

    tokens: int = 0
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class HookDispatchError(Event):
    event_type = "hook_dispatch_error"

    hook_name: str = ""
    event: str = ""
    arm: str = ""


@dataclass(frozen=True, kw_only=True)
class HookReport(TurnEvent):
    event_type = "hook_report"

    hook_name: str = ""
    figures: Any = None  # numbers, by name


@dataclass(frozen=True, kw_only=True)
class TaskReopened(Event):
    event_type = "task_reopened"

    task_id: str | None = None
    hook_name: str = ""
    reason: str = ""
    reopen_number: int = 0


@dataclass(frozen=True, kw_only=True)
class A2aTaskReceived(Event):
    event_type = "a2a_task_received"

    task_id: str = ""
    context_id: str = ""
    message_id: str = ""
    traceparent_from_caller: str | None = _nullable()
    caller: str | None = None  # the name that goes with the token that it sent


@dataclass(frozen=True, kw_only=True)
class A2aSend(Event):
    event_type = "a2a_send"

    peer_url: str = ""
    message_id: str = ""
    task_id: str | None = _nullable()  # the peer's own
    context_id: str | None = _nullable()
    traceparent: str | None = _nullable()
    peer: str | None = None  # its name in the manifest


@dataclass(frozen=True, kw_only=True)
class Commits(Event):
    event_type = "commits"

    branches: tuple[str, ...] = ()
    heads: tuple[str, ...] = ()  # the commit of each
    error: str | None = None  # why they were not brought back


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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
