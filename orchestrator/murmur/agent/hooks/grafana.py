"""`murmur-hook-grafana`: adds to each task's trace the figures that no single span holds."""

from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from murmur.agent.hooks.contract import HookError, HookEvent
from murmur.network.entries import DEFAULT_PORTS, Destination
from murmur.network.hosts import join_authority, normalize_host
from murmur.network.policy import Policy
from murmur.trace.events import HookReport

_COUNTS = ("peak_context_tokens", "model_ms", "tool_ms", "failed_calls", "denied_calls", "failed_commands")


class Grafana:
    """The built-in hook that adds up a task's figures.

    It sends nothing itself: its report is a trace event, and travels with the task's own spans.
    """

    def __init__(self, name: str, collector: str, grant: Policy) -> None:
        self._problem = _problem(collector, grant)
        self._name = name
        self._counts: Counter[str] = Counter()

    async def handle(self, event: HookEvent) -> None:
        if self._problem and event.name == "on-session-start":
            raise HookError(self._problem)
        facts: Mapping[str, Any] = event.facts
        counts = self._counts
        match event.name:
            case "on-inference":
                used = facts["input_tokens"] + facts["output_tokens"]
                counts["peak_context_tokens"] = max(counts["peak_context_tokens"], used)
                counts.update(model_ms=facts["duration_ms"], input=facts["input_tokens"])
                counts.update(cached=facts["cached_tokens"] or 0)
            case "on-tool-call":
                counts.update(tool_ms=facts["duration_ms"], failed_calls=int(facts["status"] != "ok"))
                counts.update(denied_calls=int(bool(facts["denied_by"])))
            case "on-shell":
                counts.update(failed_commands=int(facts["exit_code"] != 0))
            case "on-task-end" if event.scope and not self._problem:
                share = round(counts["cached"] / max(counts["input"], 1), 3)
                extra = {"cache_hit_rate": share, "reopen_count": facts["reopen_count"]}
                figures = {name: counts[name] for name in _COUNTS} | extra
                event.scope.record(HookReport(hook_name=self._name, figures=figures))
                counts.clear()


def _problem(collector: str, grant: Policy) -> str | None:
    """Why the hook may not report to this collector, or None if it may."""
    try:
        url = urlsplit(collector)
        place = Destination(normalize_host(url.hostname or ""), url.port or DEFAULT_PORTS[url.scheme], url.scheme)
    except (ValueError, KeyError):
        return "it needs a collector's URL in observability.otel_endpoint"
    if grant.check(place).allowed:
        return None
    return f"it needs {url.scheme}://{join_authority(place.host, place.port)} in its entry's capabilities.network.allow"
