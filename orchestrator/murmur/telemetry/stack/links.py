"""Addresses of Grafana's pages."""

import json
from collections.abc import Sequence
from urllib.parse import urlencode

from murmur.telemetry.span import SESSION, Span

DATA_SOURCE = "murmur-capsule-tempo"
DASHBOARD = "murmur-sessions"
MARGIN_MS = 300_000
MAX_RANGE_MS = 167 * 3_600_000  # Tempo refuses to search more than 168 hours


def dashboard_link(grafana: str) -> str:
    return f"{grafana}/d/{DASHBOARD}"


def session_link(grafana: str, spans: Sequence[Span]) -> str:
    """The URL of Grafana's Explore page for a session's trace, or for the list of its traces if it has several."""
    roots = [span for span in spans if span.name == SESSION]
    if len({root.trace_id for root in roots}) == 1:
        query = roots[0].trace_id
    else:
        query = f"{{span.murmur.session_id={json.dumps(roots[0].attributes.get('murmur.session_id', ''))}}}"
    end = max(root.end_ms for root in roots) + MARGIN_MS
    start = max(min(root.start_ms for root in roots) - MARGIN_MS, end - MAX_RANGE_MS)
    source = {"type": "tempo", "uid": DATA_SOURCE}
    table = {"tableType": "traces", "limit": len(roots)}  # some Grafanas fail with no type, and list only 20
    pane = {
        "datasource": DATA_SOURCE,
        "queries": [{"refId": "A", "datasource": source, "queryType": "traceql", "query": query} | table],
        "range": {"from": str(start), "to": str(end)},
    }
    panes = json.dumps({"a": pane}, separators=(",", ":"))
    return f"{grafana}/explore?{urlencode({'schemaVersion': 1, 'orgId': 1, 'panes': panes})}"
