"""`mur trace list`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from murmur.errors import MurError, Notice
from murmur.trace.reader import is_running
from murmur.trace.summary import summarize
from murmur_cli.printing import print_json, print_lines
from murmur_cli.terminal import show_notice
from murmur_cli.trace import formatting
from murmur_cli.trace.session_json import session_json
from murmur_cli.wording import NONE, duration

_TITLES = ("#", "Session", "Started", "Capsule", "Status", "Turns", "Tokens", "Duration", "Denials")
_LAST_PRINTABLE_SECOND = 2**37


def print_list(paths: Sequence[Path], as_json: bool) -> None:
    """Prints the sessions of these traces, which must be newest first."""
    entries = ({"address": f"@{number}", **_entry(path)} for number, path in enumerate(paths, 1))
    if as_json:
        print_json(entries)
    elif not paths:
        show_notice(Notice("note", "no sessions found in workdir", "record one with `mur run`, or pass --workdir"))
    else:
        rows = list(map(_row, entries))
        widths = (max(map(len, column)) + 1 for column in zip(_TITLES, *rows, strict=True))
        print_lines(formatting.table(dict(zip(_TITLES, widths, strict=True)), rows))


def _entry(path: Path) -> dict[str, Any]:
    try:
        return session_json(summarize(path))
    except MurError as error:
        status = "running" if is_running(path) else "unreadable"
        return {"session_id": path.parent.name, "path": str(path.absolute()), "status": status, "error": error.message}


def _row(entry: dict[str, Any]) -> list[str]:
    name = Path(entry["path"]).parent.name  # the address that works, should a copied trace claim another id
    if "turns" not in entry:
        return [entry["address"], name, NONE, NONE, entry["status"], *[NONE] * 4]
    agent = entry.get("agent")
    return [
        entry["address"],
        name,
        _local_time(entry["started_at"]),
        entry["capsule_name"] + ("" if agent in (None, entry["capsule_name"]) else f" ({agent})"),
        entry["status"],
        str(entry["turns"]),
        f"{entry['input_tokens'] + entry['output_tokens']:,}",
        duration(entry["duration_ms"]),
        str(entry["denials"]),
    ]


def _local_time(milliseconds: int | None) -> str:
    if milliseconds is None or not 0 <= milliseconds // 1000 < _LAST_PRINTABLE_SECOND:
        return NONE
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(milliseconds // 1000))
