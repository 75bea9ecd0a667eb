"""The spans of a window, from trace files."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.telemetry.recorded import recorded_spans
from murmur.telemetry.span import SESSION, Span
from murmur.telemetry.topology.window import Window
from murmur.trace.addresses import DEFAULT_WORKDIR, find_traces


def read_spans(workdirs: Iterable[Path], window: Window, notify: Notify) -> list[Span]:
    """As in Tempo, a trace is taken whole if any of it is in the window."""
    spans: list[Span] = []
    for trace in _traces(workdirs):
        try:
            spans += map(_until_now, recorded_spans(trace))
        except MurError as error:
            notify(Notice("warning", f"a session is left out: {error.message}"))
    start, end = window.start * 1000, window.end * 1000
    wanted = {span.trace_id for span in spans if span.end_ms >= start and span.start_ms <= end}
    return [span for span in spans if span.trace_id in wanted]


def _traces(workdirs: Iterable[Path]) -> Iterator[Path]:
    for workdir in workdirs:
        if not workdir.is_dir():
            problem = "is not a folder" if workdir.exists() else "not found"
            raise MurError("E-IO-001", f"the workdir {workdir} {problem}", "--workdir takes a folder of sessions")
        yield from find_traces(workdir) or find_traces(workdir / DEFAULT_WORKDIR)


def _until_now(span: Span) -> Span:
    is_running = span.name == SESSION and "exit_status" not in span.attributes
    return replace(span, end_ms=max(span.end_ms, time.time_ns() // 1_000_000)) if is_running else span
