"""Reads `trace.jsonl` as events, a line at a time."""

import json
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from murmur.errors import MurError, io_error
from murmur.trace import events

_KINDS = {kind.event_type: kind for kind in vars(events).values() if hasattr(kind, "event_type")}


def read_events(path: Path) -> Iterator[events.Event]:
    """Unknown types and keys are skipped, and so is a last line that is still being written."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    values = json.loads(line)
                except ValueError:
                    if line.endswith(b"\n"):
                        raise MurError("E-TRC-001", f"{path}:{number}: not valid JSON") from None
                    return
                if kind := _KINDS.get(values.get("event_type")):
                    yield kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})
    except OSError as error:
        raise io_error(error, f"read {path}") from None
