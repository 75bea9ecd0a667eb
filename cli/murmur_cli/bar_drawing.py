"""What long work looks like on a terminal. Loading this loads rich, which is slow."""

import time
from collections.abc import Iterator, Mapping
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from murmur.progress import BYTES, Work
from murmur_cli.terminal import one_line
from murmur_cli.wording import counted, size

MAX_SHOWN = 4
BAR_COLUMNS = 20


class Drawing:
    """The lines at the foot of the terminal. One thread at a time may call it."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line", style="cyan")
        self._live: Live | None = None
        self._named: set[str] = set()

    def draw(self, shown: Mapping[str, Work]) -> None:
        """Draws each piece of work under its title, in place of what was drawn before."""
        if not self._console.is_interactive:  # such a terminal cannot redraw a line, so each title is printed once
            for title in (each for each in shown if each not in self._named):
                self._console.out(f"  {one_line(title)}", highlight=False)
            self._named = set(shown)
            return
        if not self._live:
            # This wraps only if a program has left a line unfinished, which would otherwise be drawn over.
            self._console.file.write(" " * self._console.width + "\r")
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
            self._console.show_cursor()  # or it would stay hidden after Ctrl-Z or a kill
        lines = (line for title, work in islice(shown.items(), MAX_SHOWN) for line in self._lines(title, work))
        self._live.update(Group(*lines), refresh=True)

    def erase(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()

    def _lines(self, title: str, work: Work) -> Iterator[RenderableType]:
        """Where the terminal is narrow, the title gives way to the figures."""
        figures = Text(" " + "  ".join(filter(None, [_count(work), _times(work)])), style="dim")
        bar_columns = min(BAR_COLUMNS, self._console.width // 5) if work.total else 0
        bar = [ProgressBar(work.total, work.done, width=bar_columns)] if work.total else []
        name = Text(one_line(title))
        name.truncate(max(self._console.width - len(figures) - bar_columns - 6, 1), overflow="ellipsis")
        row = Table.grid(padding=(0, 1))
        row.add_row(self._spinner, name, *bar, figures)
        yield row
        if work.detail:
            yield Text(f"  {one_line(work.detail)}", style="dim", no_wrap=True, overflow="ellipsis")


def _count(work: Work) -> str:
    if not work.unit or not (work.total or work.done):
        return ""
    if work.unit == BYTES:
        return "/".join(map(size, [work.done, work.total] if work.total else [work.done]))
    return f"{work.done:,}/{counted(work.total, work.unit)}" if work.total else counted(work.done, work.unit)


def _times(work: Work) -> str:
    elapsed = time.monotonic() - work.started
    if work.is_steady and work.total and 0 < work.done < work.total:
        return f"{_clock(elapsed)}, {_clock(elapsed * (work.total - work.done) / work.done + 1)} left"
    return _clock(elapsed)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
