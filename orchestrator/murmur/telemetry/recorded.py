"""The spans of a session that is on disk."""

from pathlib import Path

from murmur.errors import MurError
from murmur.telemetry.assembly import spans_of
from murmur.telemetry.span import Span
from murmur.trace.reader import is_running, read_events


def recorded_spans(trace: Path) -> list[Span]:
    """Returns the spans of a trace file. Raises MurError if it cannot be read, or holds no session."""
    running = is_running(trace)  # asked first: a session that ends meanwhile must not seem interrupted
    spans = spans_of(read_events(trace), running=running)
    if not spans and not running:
        raise MurError("E-TRC-001", f"{trace}: no session_start event")
    return spans


def finished_spans(trace: Path) -> list[Span]:
    """Returns the spans of a trace file, without any running task's, since a collector cannot replace a span later."""
    spans = recorded_spans(trace)
    running = {span.span_id for span in spans if span.is_running}
    return [span for span in spans if span.span_id not in running and span.parent_span_id not in running]
