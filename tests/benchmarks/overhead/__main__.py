import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.overhead import page
from tests.benchmarks.overhead.bench import Bench, compile_mur
from tests.benchmarks.overhead.figures import table
from tests.benchmarks.overhead.rows import crowd, download, growth, idle, job, message, startup, turns

ROWS = {
    "job": job.beside_peers,
    "floors": job.alone,
    "turn": turns.one,
    "long": turns.thousandth,
    "growth": growth.of_our_loop,
    "gateway": growth.through_gateway,
    "message": message.measure,
    "crowd": crowd.measure,
    "idle": idle.measure,
    "download": download.measure,
    "startup": startup.measure,
}
EVERY_ROW = [name for name in ROWS if name != "floors"]  # which is `job` without the peers


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.overhead")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default, all")
    parser.add_argument("--rounds", type=int, metavar="N", help="in place of each row's own number")
    parser.add_argument("--write", action="store_true", help="rewrite the figures and the chart in docs/")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is called {', '.join(sorted(unknown))}; choose from {', '.join(ROWS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and options.rows:
        parser.error("--write takes every figure from one run, so name no row")

    compile_mur()
    machine, figures = page.machine(), []
    for name in options.rows or EVERY_ROW:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="mur-bench-") as folder, Bench(Path(folder), options.rounds) as bench:
            figures += ROWS[name](bench)
        print(f"{name}: measured in {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(f"{table(figures)}\n\n{machine}")
    if options.write:
        page.rewrite(figures, machine)


main()
