"""How a trace's figures, ids, calls and tables are written."""

from collections.abc import Iterable, Iterator, Sequence

from murmur.text import compact_json, shorten
from murmur.trace import events
from murmur.trace.metrics import Unit
from murmur_cli.wording import NONE, counted, dollars, duration, mark, size

INPUT_CHARACTERS = 120
REPORTED = "as the agent reported them; the host saw only the calls"


def figure(value: float | None, unit: Unit) -> str:
    if value is None:
        return NONE
    return {
        "count": f"{value:.0f}",
        "tokens": f"{value:,.0f}",
        "average": f"{value:.0f}",
        "ms": duration(value),
        "percent": f"{value:.1f}%",
        "usd": dollars(value),
        "bytes": size(int(value)),
    }[unit]


def times(count: int) -> str:
    return f"  ({count:,} times)" if count > 1 else ""


def short_id(identifier: str | None) -> str:
    return shorten(identifier, 12) if identifier else NONE


def turn_name(turn: int | None) -> str:
    return f"turn {NONE if turn is None else turn}"


def call_outcome(call: events.ToolCall | events.SkillCall, gap: str) -> str:
    """How long a call took and how it ended, and whether that is only an external agent's word."""
    if isinstance(call, events.ToolCall) and not call.has_result:
        return "? no result"
    is_reported = isinstance(call, events.ToolCall) and call.reported
    return f"{duration(call.duration_ms)}{gap}{mark(call.status == 'ok')}{' reported' * is_reported}"


def call_input(call: events.ToolCall) -> str:
    """A call's input, after the two spaces that set it apart in a row. It is empty if none was recorded."""
    return "" if call.input is None else "  " + shorten(compact_json(call.input).decode(), INPUT_CHARACTERS)


def transfer_size(transfer: events.FileTransfer) -> str:
    """How much a transfer moved, as in `5 B` or `3 files, 10.8 kB`."""
    amount = size(transfer.size_bytes)
    return amount if transfer.files == 1 else f"{counted(transfer.files, 'file')}, {amount}"


def table(columns: dict[str, int], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """The lines of a table. `columns` gives each title's width."""

    def line(cells: Iterable[str]) -> str:
        return " ".join(cell.ljust(width) for cell, width in zip(cells, columns.values(), strict=True))

    yield line(columns)
    yield line("─" * width for width in columns.values())
    yield from map(line, rows)
