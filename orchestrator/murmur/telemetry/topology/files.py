"""The spans of a window, from trace files."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.locations import SESSIONS_FOLDER
from murmur.telemetry.recorded import recorded_spans
from murmur.telemetry.span import Span
from murmur.telemetry.topology.window import Window
from murmur.trace.addresses import find_traces

_HINT = "--workdir takes a folder that holds ses_… folders, or a project that has one"


def read_spans(workdirs: Iterable[Path], window: Window, notify: Notify) -> list[Span]:
    """Returns the spans of the sessions in these folders.

    As in Tempo, a trace is included whole if any of it is in the window.
    """
    spans: list[Span] = []
    for trace in _traces(workdirs, notify):
        try:
            spans += map(_until_now, recorded_spans(trace))
        except MurError as error:
            notify(Notice("warning", f"a session is left out: {error.message}"))
    start, end = window.start * 1000, window.end * 1000
    wanted = {span.trace_id for span in spans if span.end_ms >= start and span.start_ms <= end}
    return [span for span in spans if span.trace_id in wanted]


def _traces(workdirs: Iterable[Path], notify: Notify) -> Iterator[Path]:
    for workdir in workdirs:
        if not workdir.is_dir():
            problem = "is not a folder" if workdir.exists() else "not found"
            raise MurError("E-IO-001", f"the workdir {workdir} {problem}", _HINT)
        traces = find_traces(workdir) + find_traces(workdir / SESSIONS_FOLDER)
        if not traces:
            notify(Notice("warning", f"there are no sessions in {workdir}", _HINT))
        yield from traces


def _until_now(span: Span) -> Span:
    return replace(span, end_ms=max(span.end_ms, time.time_ns() // 1_000_000)) if span.is_running else span
