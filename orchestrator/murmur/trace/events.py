"""The events of `trace.jsonl`. Each field has a default, because older traces lack many of them."""

from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, Literal, dataclass_transform

FORMAT_VERSION = 1

Capture = Literal["none", "meta", "content"]  # how much of the prompts, replies and outputs a trace keeps
MessageLists = Literal["full", "delta"]  # how a trace stores the lists of a request's messages

LOST = ""  # stands for the id and the hash of a message whose line is missing from a trace of deltas


def _nullable() -> Any:
    """Declares a field that is written as null when it is None. Any other field is then left out."""
    return field(default=None, metadata={"written": "always"})


def _flag() -> Any:
    """Declares a field that is written only when it is true."""
    return field(default=False, metadata={"written": "when true"})


def _unmasked(default: Any, written: str | None = None) -> Any:
    """A field in which no secret is masked. It holds an id, a hash or a fixed word, which readers must match exactly.

    A short secret could occur in those by chance. Every other field is masked.
    """
    return field(default=default, metadata={"masked": False, "written": written})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Frozen:
    """Makes each subclass a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True)


class Event(_Frozen):
    """One line of a trace. Copy one with `dataclasses.replace`."""

    event_type: ClassVar[str]

    event_id: str | None = None
    parent_id: str | None = _nullable()
    session_id: str = ""
    timestamp: int | None = None  # Unix milliseconds; for anything with a duration, its end

    def to_json(self) -> dict[str, Any]:
        """The event as the object of its line, without the fields that have no value."""
        line: dict[str, Any] = {"event_type": self.event_type}
        for name, written in self._when_written():
            value = getattr(self, name)
            if written == "always" or (value if written == "when true" else value is not None):
                line[name] = value
        return line

    @classmethod
    @cache
    def _when_written(cls) -> list[tuple[str, str | None]]:
        return [(each.name, each.metadata.get("written")) for each in fields(cls)]


class TurnEvent(Event):
    """An event that can belong to a turn. With no model, it has only a task, or neither."""

    turn: int | None = None
    task_id: str | None = _unmasked(None)


class SessionStart(Event):
    """The first event of a trace: the capsule, its model and its sandbox."""

    event_type = "session_start"

    capsule_name: str = _unmasked("")
    capsule_version: str = ""
    model: str = ""
    max_turns: int = 0
    capabilities: tuple[str, ...] = ()
    tools_declared: tuple[str, ...] = ()
    system_prompt_source: str = _unmasked("none")
    system_prompt_sha256: str | None = _unmasked(None, "always")
    format_version: int | None = None
    engine: str | None = _unmasked(None)
    image: str | None = None
    network_allow: tuple[str, ...] | None = None
    agent: str | None = None  # the name of an external agent
    attempt: int | None = None  # its number, if it is one of several at the same task


class TaskStart(Event):
    """The start of a task, with the ids that link its spans to those of its caller."""

    event_type = "task_start"

    task_id: str = _unmasked("")
    context_id: str = ""
    source: str = _unmasked("")
    message_parts_bytes: int = 0
    title: str | None = None  # the start of its text
    text_sha: str | None = _unmasked(None)  # of its whole text
    trace_id: str | None = _unmasked(None)
    span_id: str | None = _unmasked(None)
    parent_trace_id: str | None = _unmasked(None, "always")
    parent_span_id: str | None = _unmasked(None, "always")


class Inference(TurnEvent):
    """One call of a model: a turn of the agent's, or, if it has an `origin`, a call that a hook made."""

    event_type = "inference"

    input_tokens: int = 0
    output_tokens: int = 0
    decision: str = _unmasked("")
    tool_name: str | None = _nullable()
    input_tokens_actual: int | None = None
    output_tokens_actual: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    message_ids: tuple[str, ...] = _unmasked(())
    system_sha: str | None = _unmasked(None)
    tools_sha: str | None = _unmasked(None)
    response_sha: str | None = _unmasked(None)
    message_shas: tuple[str, ...] | None = _unmasked(None)
    duration_ms: int | None = None
    attempts: int | None = None
    calls: tuple[str, ...] | None = None  # a line for each call that the model asked for, before any runs
    cost_usd: float | None = None
    origin: str | None = None  # hook:<name>, for a call that a hook made
    model: str | None = None
    interrupted: bool = _flag()  # the reply did not reach its end, so its tokens are those seen until then
    lost_messages: int | None = None  # how many of the first messages are LOST. Only the reader sets it.

    # The delta form, which a line may have in place of `message_ids` and `message_shas`. The reader expands it.
    base_event_id: str | None = _unmasked(None)
    shared_messages: int | None = None
    new_message_ids: tuple[str, ...] | None = _unmasked(None)
    new_message_shas: tuple[str, ...] | None = _unmasked(None)

    @property
    def is_delta(self) -> bool:
        return self.shared_messages is not None


class ToolCall(TurnEvent):
    """A tool call that the model made, and how it ended."""

    event_type = "tool_call"

    tool_name: str = ""
    tool_call_id: str | None = None
    input: Any = None
    input_bytes: int = 0
    output_bytes: int = 0
    duration_ms: int = 0
    status: str = _unmasked("")
    output: str | None = None
    denied_by: str | None = None  # the hook that kept it from running
    reported: bool = _flag()  # the host saw the call, but the result is only what an external agent told its model

    @property
    def has_result(self) -> bool:
        """False if an external agent never sent one. The call may have run or not, and its duration says nothing."""
        return self.status != "unknown"


class Gateway(TurnEvent):
    """A request to the model gateway that was refused, had something removed, or failed at the provider."""

    event_type = "gateway"

    decision: str = _unmasked("")  # refused, removed or failed
    route: str = ""
    reason: str = ""
    status: int | None = None  # of the response that the agent got


class Shell(TurnEvent):
    """A command that ran in the sandbox."""

    event_type = "shell"

    binary: str | None = None
    command: str = ""
    user: str | None = None  # who ran it, in a sandbox with several users
    exit_code: int = 0
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    duration_ms: int = 0
    timed_out: bool = _flag()
    oom_killed: bool = _flag()
    truncated: bool = _flag()
    stopped: bool = _flag()  # it ran in the background until its sandbox ended, which is no failure
    stdout_sha: str | None = _unmasked(None)  # of the stored output of a program that the user started
    stderr_sha: str | None = _unmasked(None)


class Network(TurnEvent):
    """A connection or a request that the gate allowed or denied, or `count` of them added up."""

    event_type = "network"

    decision: str = _unmasked("")
    host: str = ""
    port: int | None = _nullable()
    scheme: str | None = _unmasked(None)
    rule: str | None = None
    reason: str | None = _unmasked(None)
    count: int = 1
    bytes_sent: int = 0
    bytes_received: int = 0
    duration_ms: int = 0
    error: str | None = None  # why an allowed connection could not be made
    in_setup: bool = _flag()
    # Only where the gate reads the requests:
    method: str | None = None
    path: str | None = None  # without its query
    status: int | None = None
    secrets: tuple[str, ...] | None = None  # the names of those that it put in

    def without_request(self) -> "Network":
        """The event as it stands for several requests that differ."""
        return replace(self, method=None, path=None, status=None, secrets=None)

    def plus(self, other: "Network") -> "Network":
        """This event with another's count, bytes and time added to its own."""
        sums = ("count", "bytes_sent", "bytes_received", "duration_ms")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in sums})


class Approval(Event):
    """A decision of the user's on the policy of a running session."""

    event_type = "approval"

    decision: str = _unmasked("")
    entry: str = ""
    source: str = _unmasked("")


class Setup(TurnEvent):
    """One command of `sandbox.setup.run`."""

    event_type = "setup"

    command: str = ""
    user: str | None = None
    exit_code: int = 0
    duration_ms: int = 0
    timed_out: bool = _flag()
    oom_killed: bool = _flag()
    output: str | None = None  # only its last characters


class Service(Event):
    """One of `sandbox.services` became ready, or exited before its session ended."""

    event_type = "service"

    name: str = ""
    image: str = ""
    state: str = _unmasked("")  # ready or exited
    duration_ms: int = 0  # since its start
    exit_code: int | None = None
    oom_killed: bool = _flag()


class FileTransfer(TurnEvent):
    """A file or a folder that the Python API copied into or out of the sandbox."""

    event_type = "file_transfer"

    operation: str = _unmasked("")  # read, write, upload or download
    path: str = ""  # in the sandbox
    user: str | None = None
    files: int = 0
    size_bytes: int = 0
    duration_ms: int = 0
    error: str | None = None


class PortExposed(TurnEvent):
    """A port of the sandbox that was published on the host's loopback."""

    event_type = "port_exposed"

    port: int = 0
    host_port: int = 0


class Terminal(Event):
    """The user opened a second terminal in the session, or that has closed. Its work is not the agent's."""

    event_type = "terminal"

    state: str = _unmasked("")  # opened or closed
    command: str = ""
    exit_code: int | None = None  # None if it was cut off
    duration_ms: int | None = None
    output_sha: str | None = _unmasked(None)


class SkillCall(TurnEvent):
    """The model read a skill's instructions."""

    event_type = "skill_call"

    skill_name: str = ""
    output_bytes: int = 0
    duration_ms: int = 0
    status: str = _unmasked("")


class Compaction(TurnEvent):
    """The conversation was replaced by a shorter one."""

    event_type = "compaction"

    tokens_before: int = 0
    tokens_after: int = 0


class CompactionDeclined(TurnEvent):
    """The conversation was due for compaction, and was left as it was."""

    event_type = "compaction_declined"

    tokens: int = 0
    reason: str = ""


class ContextSeed(Event):
    """A hook proposed the first messages of a task. `outcome` says how much of them was used."""

    event_type = "context_seed"

    task_id: str | None = _unmasked(None)
    hook_name: str = ""
    tokens: int = 0
    proposed_tokens: int = 0
    budget_tokens: int = 0
    outcome: str = _unmasked("")
    message_ids: tuple[str, ...] = _unmasked(())
    reason: str | None = None


class HookDispatchError(Event):
    """A hook failed, or answered with an action that it may not take. `arm` is the kind of failure."""

    event_type = "hook_dispatch_error"

    hook_name: str = ""
    event: str = _unmasked("")
    arm: str = _unmasked("")


class HookReport(TurnEvent):
    """The figures that a hook computed for a task."""

    event_type = "hook_report"

    hook_name: str = ""
    figures: Any = None  # numbers, by name


class TaskReopened(Event):
    """A hook rejected the answer, and sent the agent back to work."""

    event_type = "task_reopened"

    task_id: str | None = _unmasked(None)
    hook_name: str = ""
    reason: str = ""
    reopen_number: int = 0


class CheckRun(Event):
    """One run of a command that judges the agent's work."""

    command: str = ""
    outcome: str = _unmasked("")
    exit_code: int | None = _nullable()  # None if it did not end by itself
    duration_ms: int = 0
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    output: str | None = None

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


class Check(CheckRun):
    """The check of an attempt, which ran once the agent's processes were gone."""

    event_type = "check"


class DoneCheck(CheckRun):
    """One run of `lifecycle.done_check`, after an answer."""

    event_type = "done_check"

    task_id: str | None = _unmasked(None)
    number: int = 0
    reopened: bool = False
    reopens_left: int = 0
    turns_remaining: int | None = _nullable()


class A2aTaskReceived(Event):
    """A task arrived over A2A."""

    event_type = "a2a_task_received"

    task_id: str = _unmasked("")
    context_id: str = ""
    message_id: str = ""
    traceparent_from_caller: str | None = _nullable()
    caller: str | None = None  # the name that goes with the token that it sent


class A2aSend(Event):
    """The agent sent a message to a peer."""

    event_type = "a2a_send"

    peer_url: str = ""
    message_id: str = ""
    task_id: str | None = _nullable()  # the peer's own
    context_id: str | None = _nullable()
    traceparent: str | None = _nullable()
    peer: str | None = None  # its name in the manifest


class Commits(Event):
    """The branches that hold the agent's commits in the user's repository."""

    event_type = "commits"

    branches: tuple[str, ...] = ()
    heads: tuple[str, ...] = _unmasked(())  # the commit of each
    error: str | None = None  # why they were not brought back


class TaskEnd(Event):
    """The end of a task, with its status and totals."""

    event_type = "task_end"

    task_id: str = _unmasked("")
    exit_status: str = _unmasked("")
    duration_ms: int = 0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tool_calls: int = 0
    shell_calls: int = 0
    reopen_count: int = 0
    error: str | None = None
    done_check: Any = _unmasked(None)  # its `runs`, `reopens`, `limit`, `met` and `stopped_by`


class SessionEnd(Event):
    """The last event of a trace, with the session's status and totals."""

    event_type = "session_end"

    total_turns: int = 0
    total_input_tokens: int = 0
    total_output_tokens: int = 0
    total_tool_calls: int = 0
    total_shell_calls: int = 0
    duration_ms: int = 0
    exit_status: str = _unmasked("")
    error: str | None = None
