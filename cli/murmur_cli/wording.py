"""Figures, marks, headings and columns, as every command writes them."""

import shlex
from collections.abc import Sequence
from pathlib import Path

NONE = "—"
HEADING_COLUMNS = 49


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def in_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return NONE
    return f"{int(milliseconds)}ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f}s"


def dollars(amount: float) -> str:
    return f"${amount:,.4f}"


def mark(ok: bool) -> str:
    return "✓" if ok else "✗"


def heading(name: str) -> str:
    return f"── {name} ──".ljust(HEADING_COLUMNS, "─")


def labelled(label: str, text: object) -> str:
    return f"{label + ':':<12}{text}"


def session_arguments(workdir: Path, session_id: str) -> str:
    """The arguments that name this session, from the current folder."""
    try:
        is_here = workdir.samefile(".")
    except OSError:
        is_here = False
    return shlex.join([session_id[-8:], *([] if is_here else ["--workdir", str(workdir)])])
