import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.overhead import page
from tests.benchmarks.overhead.bench import Bench, compile_mur
from tests.benchmarks.overhead.figures import table
from tests.benchmarks.overhead.rows import (
    cold,
    command,
    crowd,
    download,
    first_byte,
    growth,
    idle,
    job,
    long,
    message,
    phases,
    pool,
    startup,
)

ROWS = {
    "job": job.beside_peers,
    "floors": job.alone,
    "phases": phases.measure,
    "command": command.measure,
    "pool": pool.measure,
    "message": message.measure,
    "crowd": crowd.measure,
    "first-byte": first_byte.measure,
    "download": download.measure,
    "cold": cold.measure,
    "idle": idle.measure,
    "thousand": idle.thousand,
    "long": long.measure,
    "growth": growth.of_our_loop,
    "gateway": growth.through_gateway,
    "startup": startup.measure,
}
EVERY_ROW = [name for name in ROWS if name != "floors"]  # which is `job` without the peers


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.overhead")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default, all")
    parser.add_argument("--rounds", type=int, metavar="N", help="in place of each row's own number")
    parser.add_argument("--write", action="store_true", help="rewrite these rows' figures in docs/")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is called {', '.join(sorted(unknown))}; choose from {', '.join(ROWS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and "floors" in options.rows:
        parser.error("the page has `job`, with the peers, in place of `floors`")

    compile_mur()
    machine, measured = page.machine(), {}
    for name in options.rows or EVERY_ROW:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="mur-bench-") as folder, Bench(Path(folder), options.rounds) as bench:
            measured[name] = ROWS[name](bench)
        print(f"{name}: measured in {time.monotonic() - began:.0f} s", file=sys.stderr)
        if options.write:  # now, so that a later row's failure loses nothing
            page.rewrite(measured, machine, EVERY_ROW)
    print(table({name: [figure.cells() for figure in row] for name, row in measured.items()}))
    print(f"\n{machine}")


main()
