"""The sessions that a command's arguments pick."""

import time
from collections.abc import Sequence
from pathlib import Path

from murmur.ages import AGE_FORM, parse_age
from murmur.errors import MurError, MurErrors
from murmur.trace.addresses import created_at, require_traces, resolve_address
from murmur.trace.summary import Summary, summarize


def before_and_after(addresses: Sequence[str], workdir: Path | None) -> list[Summary]:
    """The two sessions of `diff`. If both addresses are bad, both are reported."""
    if len(addresses) != 2:
        hint = "name the run before and the run after, as in `mur trace diff @3 @1`"
        raise MurError("E-TRC-002", f"mur trace diff expects 0 or 2 arguments, got {len(addresses)}", hint)
    runs, errors = [], []
    for side, address in zip(("before", "after"), addresses, strict=True):
        try:
            runs.append(summarize(resolve_address(address, workdir)))
        except MurError as error:
            errors.append(MurError(error.code, f"{side}: {error.message}", error.hint))
    if errors:
        raise MurErrors(errors)
    return runs


def one_or_two(addresses: Sequence[str], workdir: Path | None) -> list[Summary]:
    """The sessions of `view`."""
    if len(addresses) > 2:
        raise MurError("E-TRC-002", f"mur trace view expects at most 2 arguments, got {len(addresses)}")
    return (
        before_and_after(addresses, workdir) if addresses[1:] else [summarize(resolve_address(addresses[0], workdir))]
    )


def select_traces(addresses: Sequence[str], last: int | None, since: str | None, workdir: Path | None) -> list[Path]:
    """The traces of `report`: those that are named, or all that `--last` and `--since` leave."""
    if addresses:
        for flag, value in (("--last", last), ("--since", since)):
            if value is not None:
                raise MurError("E-TRC-002", f"{flag} cannot be combined with explicit session arguments")
        return list(dict.fromkeys(resolve_address(address, workdir) for address in addresses))
    earliest = None if since is None else milliseconds_ago(since)
    traces = require_traces(workdir)
    if earliest is not None:
        traces = [trace for trace in traces if (created_at(trace) or 0) >= earliest]
        if not traces:
            raise MurError("E-TRC-002", f"no sessions found in workdir within the last {since}", "widen --since")
    return traces[-last:] if last else traces


def milliseconds_ago(age: str) -> float:
    if not (seconds := parse_age(age)):
        raise MurError("E-TRC-002", f"--since '{age}' is not an age", AGE_FORM)
    return (time.time() - seconds) * 1000
