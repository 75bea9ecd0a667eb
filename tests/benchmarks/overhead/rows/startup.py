"""Commands that start no sandbox, against a Typer command that does nothing."""

import sys

from tests.benchmarks.overhead.bench import echoes
from tests.benchmarks.overhead.figures import ratio
from tests.support.project import MUR

NOTHING = """
import typer
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(lambda: None)
app()
"""


def measure(bench):
    def mur(arguments, expected):
        seconds, printed = bench.time([MUR, *arguments])
        assert expected in printed, printed
        return seconds

    bench.script(echoes())
    _, (session,) = bench.run()
    empty, helps, shows = bench.interleave(
        21,
        lambda: bench.time([sys.executable, "-c", NOTHING])[0],
        lambda: mur(["--help"], "Usage:"),
        lambda: mur(["trace", "show"], session.id),
    )
    return [
        ratio("`mur --help`", helps, empty, "empty commands", at_most=1.5),
        ratio("`mur trace show` of the job", shows, empty, "empty commands", at_most=1.5),
    ]
