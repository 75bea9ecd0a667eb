"""The JSON for a session, which `list`, `show`, `diff` and the page share."""

from dataclasses import asdict
from typing import Any

from murmur.trace import events
from murmur.trace.summary import Calls, Summary

_DESTINATION_KEYS = ("decision", "host", "port", "rule", "reason", "error", "count", "bytes_sent", "bytes_received")


def session_json(run: Summary) -> dict[str, Any]:
    transfers = _calls_json(run.transfers) | {"size_bytes": run.transferred_bytes}
    return {
        "session_id": run.session_id,
        "path": str(run.trace.path.absolute()),
        "capsule_name": run.start.capsule_name,
        "capsule_version": run.start.capsule_version,
        "model": run.model,
        "status": run.status,
        "error": run.error,
        "started_at": run.start.timestamp,
        "duration_ms": run.duration_ms,
        "turns": run.turns,
        "max_turns": run.start.max_turns,
        "tasks": run.count(events.TaskStart),
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
        "provider_tokens": asdict(run.provider) if run.provider else None,
        **({} if run.cost_usd is None else {"cost_usd": run.cost_usd}),
        "tool_calls": _calls_json(run.tools),
        "skill_calls": _calls_json(run.skills),
        "shell_calls": _calls_json(run.shell) | {"exit_codes": run.exit_codes},
        **({"file_transfers": transfers} if run.transfers.count else {}),
        "denials": run.denials,
        "network": [{key: getattr(each, key) for key in _DESTINATION_KEYS} for each in run.destinations],
    } | (_agent_json(run) if run.start.agent else {})


def _agent_json(run: Summary) -> dict[str, Any]:
    return {
        "agent": run.start.agent,
        "models": list(map(asdict, run.models)),
        "tool_calls": _calls_json(run.tools) | {"reported": run.tools.reported, "unknown": run.tools.unknown},
        "gateway": {decision: run.gateway.get(decision, 0) for decision in ("refused", "removed", "failed")},
    }


def _calls_json(calls: Calls) -> dict[str, Any]:
    return {"count": calls.count, "ok": calls.ok, "failed": calls.failed, "average_ms": calls.average_ms}
