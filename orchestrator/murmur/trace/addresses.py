"""Finds recorded sessions, and the one that a user means."""

import re
from pathlib import Path

from murmur.errors import MurError
from murmur.trace.writer import TRACE_FILE

DEFAULT_WORKDIR = Path("workdir")


def find_traces(workdir: Path | None = None) -> list[Path]:
    """Oldest first. With no folder given, those of plain runs here and of `--workdir .` runs."""
    folders = [workdir, workdir / ".murmur"] if workdir else [DEFAULT_WORKDIR, Path(".murmur")]
    traces = [trace for folder in folders for trace in folder.glob(f"ses_*/{TRACE_FILE}")]
    return sorted(traces, key=lambda trace: trace.parent.name)


def resolve_address(address: str | None, workdir: Path | None = None) -> Path:
    """The trace that a path, `@N`, an id or the end of one names. None is the newest."""
    address = address or "@1"
    if "/" in address or address.endswith(".jsonl"):
        return Path(address, TRACE_FILE) if Path(address).is_dir() else Path(address)
    traces = find_traces(workdir)
    if not traces:
        raise MurError("E-TRC-002", f"no sessions found in workdir {workdir or DEFAULT_WORKDIR}")
    if ordinal := re.fullmatch(r"@([0-9]+)", address):
        if not 0 < int(ordinal[1]) <= len(traces):
            raise MurError("E-TRC-002", f"{address} is out of range")
        return traces[-int(ordinal[1])]
    matches = [trace for trace in traces if trace.parent.name.lower().endswith(address.lower())]
    if len(matches) > 1:
        raise MurError("E-TRC-002", f"ambiguous: '{address}' matches {len(matches)} sessions")
    if not matches:
        raise MurError("E-TRC-002", f"no session found matching suffix '{address}'")
    return matches[0]
