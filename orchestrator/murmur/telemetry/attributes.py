"""What each span says: its name, our attributes, those of the `gen_ai` conventions, and its error."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from murmur.telemetry.span import INFERENCE, SESSION, SHELL, TOOL_CALL, Value
from murmur.trace import events

COMMAND_CHARACTERS = 200
PATH_CHARACTERS = 200
ERROR_CHARACTERS = 1000
NOT_ERRORS = (None, "ok", "completed", "canceled")


@dataclass(frozen=True)
class Description:
    """The content of a span, without its ids and times."""

    name: str
    attributes: Mapping[str, Value]
    error: str | None = None


def describe_step(event: events.Event, session: events.SessionStart) -> Description | None:
    """The span for an event within a task, or None if that kind of event has no span."""
    match event:
        case events.Inference():
            return _description(INFERENCE, _inference(event, event.model or session.model))
        case events.ToolCall():
            attributes = _pick(event, "tool_name", "input_bytes", "output_bytes", "status") | _flags(event, "reported")
            attributes |= {} if event.has_result else {"duration_ms": None}
            gen_ai = {
                "operation.name": "execute_tool",
                "tool.name": event.tool_name,
                "tool.call.id": event.tool_call_id,
            }
            return _description(TOOL_CALL, attributes | _gen_ai(gen_ai), _failure(event.status))
        case events.Shell() | events.Setup():
            flags = _flags(event, "timed_out", "oom_killed", "truncated", "stopped")
            attributes = _pick(event, "binary", "exit_code") | flags | {"command": event.command[:COMMAND_CHARACTERS]}
            name = SHELL if isinstance(event, events.Shell) else "capsule.setup"
            attributes["agent"] = session.agent if name == SHELL else None  # the command is that agent's own process
            has_failed = event.exit_code and "stopped" not in flags
            return _description(name, attributes, f"exit code {event.exit_code}" if has_failed else None)
        case events.Network():
            where = _pick(event, "decision", "host", "port", "rule", "reason", "count", "bytes_sent", "bytes_received")
            path = event.path and event.path[:PATH_CHARACTERS]
            where |= {"http.request.method": event.method, "url.path": path, "http.response.status_code": event.status}
            denial = f"denied: {event.reason}" if event.decision == "denied" else None
            return _description("capsule.network", where, denial or event.error)
        case events.Gateway():
            attributes = _pick(event, "decision", "route", "reason") | {"http.response.status_code": event.status}
            problem = None if event.decision == "removed" else f"{event.decision}: {event.reason}"
            return _description("capsule.gateway", attributes, problem)
        case events.FileTransfer():
            attributes = _pick(event, "operation", "files", "size_bytes") | {"path": event.path[:PATH_CHARACTERS]}
            return _description("capsule.file_transfer", attributes, event.error)
        case events.SkillCall():
            attributes = _pick(event, "skill_name", "output_bytes", "status")
            return _description("capsule.skill_call", attributes, _failure(event.status))
        case events.Compaction():
            return _description("capsule.compaction", _pick(event, "tokens_before", "tokens_after"))
        case events.HookReport(figures=dict(figures)):
            return _description("capsule.hook", figures | {"hook_name": event.hook_name})
    return None


def describe_task(
    session: events.SessionStart,
    task: events.TaskStart | None,
    steps: list[Description],
    status: str | None,
    error: str | None,
) -> Description:
    """The root span of a task, with the totals of its steps. `status` is None for a task that is still running."""
    replies = [step.attributes for step in steps if step.name == INFERENCE]
    totals = {
        name: sum(value for reply in replies if isinstance(value := reply.get(name), int | float))
        for name in ("input_tokens", "output_tokens", "cost_usd")
        if any(name in reply for reply in replies)
    }
    model = session.model or _most_used_model(replies)
    attributes = {
        "service.name": session.capsule_name,
        "service.version": session.capsule_version,
        "model": model,
        "agent": session.agent,
        "exit_status": status,
        "murmur.session_id": session.session_id,
        "murmur.task_id": task and task.task_id,
        "turns": sum("origin" not in reply for reply in replies),
        "error.type": None if status in NOT_ERRORS else status,
    }
    gen_ai = {
        "operation.name": "invoke_agent",
        "agent.name": session.capsule_name,
        "request.model": model,
        "conversation.id": task and task.context_id,
    }
    return _description(
        SESSION, attributes | totals | _gen_ai(gen_ai), None if status in NOT_ERRORS else error or status
    )


def _most_used_model(replies: list[Mapping[str, Value]]) -> Value | None:
    tokens: Counter[Value] = Counter()
    for reply in replies:
        if "model" in reply and "origin" not in reply:
            tokens[reply["model"]] += int(reply["input_tokens"]) + int(reply["output_tokens"])
    return max(tokens, key=tokens.__getitem__, default=None)


def _inference(event: events.Inference, model: str) -> dict[str, object]:
    counts = ("input_tokens", "output_tokens", "input_tokens_actual", "output_tokens_actual")
    attributes = _pick(
        event, *counts, "cached_tokens", "cache_write_tokens", "decision", "tool_name", "attempts", "origin", "model"
    )
    gen_ai = {
        "operation.name": "chat",
        "request.model": model,
        "usage.input_tokens": event.input_tokens,
        "usage.output_tokens": event.output_tokens,
        "usage.cache_read.input_tokens": event.cached_tokens,
        "usage.cache_creation.input_tokens": event.cache_write_tokens,
    }
    return attributes | _flags(event, "interrupted") | _gen_ai(gen_ai)


def _pick(event: events.TurnEvent, *names: str) -> dict[str, object]:
    return {name: getattr(event, name, None) for name in ("turn", *names, "duration_ms", "cost_usd")}


def _flags(event: events.Event, *names: str) -> dict[str, object]:
    return {name: True for name in names if getattr(event, name, False)}


def _gen_ai(attributes: Mapping[str, object]) -> dict[str, object]:
    return {f"gen_ai.{name}": value for name, value in attributes.items()}


def _failure(status: str) -> str | None:
    return "the call failed" if status == "error" else None


def _description(name: str, attributes: Mapping[str, object], error: str | None = None) -> Description:
    """Makes a description, without the attributes that have no value."""
    present = {key: value for key, value in attributes.items() if isinstance(value, Value) and value != ""}
    return Description(name, present, error and error[:ERROR_CHARACTERS])
