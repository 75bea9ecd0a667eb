"""Trace files for sessions that no test could wait for, and the data of a topology page."""

import json
import os
import re
import time
from dataclasses import dataclass

from murmur.ids import new_id


@dataclass(frozen=True)
class Recording:
    path: str
    trace_id: str
    span_id: str


def write_trace(project, events, session_id=None, folder="workdir"):
    session_id = session_id or new_id("ses")
    lines = [json.dumps({"event_type": kind, "session_id": session_id} | fields) + "\n" for kind, fields in events]
    return project.write(f"{folder}/{session_id}/trace.jsonl", "".join(lines))


def record(project, name="agent", *, status="ok", caller=None, trace_id=None, ago=60, seconds=1, folder="workdir"):
    """A session of one task that began `ago` seconds ago. With no status, it never ended."""
    trace_id, span_id = trace_id or os.urandom(16).hex(), os.urandom(8).hex()
    start = int((time.time() - ago) * 1000)
    end = {"timestamp": start + seconds * 1000, "exit_status": status}
    parent = {"parent_trace_id": caller.trace_id, "parent_span_id": caller.span_id} if caller else {}
    events = [
        ("session_start", {"timestamp": start, "capsule_name": name, "capsule_version": "0.1.0", "model": "m"}),
        ("task_start", {"timestamp": start, "task_id": "tsk_1", "trace_id": trace_id, "span_id": span_id} | parent),
        ("inference", {"timestamp": start + 601, "turn": 0, "duration_ms": 601, "decision": "tool_call"}),
        ("tool_call", {"timestamp": start + 900, "turn": 0, "duration_ms": 250, "tool_name": "bash", "status": "ok"}),
        ("shell", {"timestamp": start + 900, "turn": 0, "duration_ms": 240, "command": "make"}),
        *([("task_end", end | {"task_id": "tsk_1"}), ("session_end", end)] if status else []),
    ]
    return Recording(str(write_trace(project, events, folder=folder)), trace_id, span_id)


def export(project, tempo, *sessions):
    done = project.mur("trace", "export", "--otel-endpoint", tempo.otlp_url, *sessions)
    assert done.returncode == 0, done.stderr
    return done


def draw(project, *arguments, **options):
    """Writes topology.html, and returns its data."""
    done = project.mur("topology", "--output", "topology.html", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return page_data((project.folder / "topology.html").read_text())


def page_data(html):
    (line,) = re.findall(r"^window\.TOPOLOGY_DATA = (\{.*\});$", html, re.MULTILINE)
    return json.loads(line)
