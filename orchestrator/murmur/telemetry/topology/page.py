"""A graph as one HTML page that needs no network."""

import base64
import hashlib
import html
import json
from dataclasses import asdict
from pathlib import Path
from string import Template

from murmur.telemetry.topology.graph import Graph


def render_page(graph: Graph, window: str) -> str:
    """Returns the HTML that draws a graph. `window` describes the time that it covers, such as `1h`."""
    data = {
        "nodes": [{key: value for key, value in asdict(node).items() if value is not None} for node in graph.nodes],
        "edges": [{"from": edge.caller, "to": edge.callee, "weight": 1} for edge in graph.edges],
    }
    # With no "<" in it, the data can neither end its script nor open a comment.
    line = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    scripts = [f"\nwindow.TOPOLOGY_DATA = {line};\n", *([_asset("page.js")] if graph.nodes else [])]
    return Template(_asset("page.html")).substitute(
        window=html.escape(window),
        count=len(graph.nodes),
        state="drawn" if graph.nodes else "empty",
        hashes=" ".join(map(_hash, scripts)),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
