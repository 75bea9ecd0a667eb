"""What a long session costs in memory and on disk. Its model is behind HTTP, so each turn sends the earlier ones."""

import shutil
from collections import deque

from tests.benchmarks.overhead.bench import RUN
from tests.benchmarks.overhead.figures import Figure, digits
from tests.support.project import bash
from tests.support.providers import Anthropic

SHORT, LONG = 100, 1000
OUTPUT_BYTES = 1000  # of each command, which makes the last request about as large as a context window


def measure(bench):
    figures = []
    for form in ("full", "delta"):
        short, long = _session(bench, SHORT, form), _session(bench, LONG, form)
        for name, few, many in zip(("Peak memory", "Disk"), short, long, strict=True):
            measure = f"{name} over {LONG:,} turns, `message_lists: {form}`"
            figures.append(Figure(measure, [many / 1e6], "MB", detail=f"{digits(few / 1e6)} MB over {SHORT}"))
    return figures


def _session(bench, turns, form):
    """The most bytes that `mur` held, and the bytes that it added to the project and the home folder."""
    project = bench.project
    with Anthropic([*(bash(f"printf %0{OUTPUT_BYTES}d {number}") for number in range(turns)), "done"]) as model:
        model.requests = deque(maxlen=0)  # or the server would keep them all
        project.write("murmur.yaml", model.manifest(inference={"max_turns": turns + 1}, trace={"message_lists": form}))
        before = _bytes_in(bench.folder)
        memory = project.peak_memory(*RUN[1:])
    disk = _bytes_in(bench.folder) - before
    (session,) = project.sessions()
    bench.check_over(session)
    assert list(map(int, session.stdouts)) == list(range(turns))
    shutil.rmtree(session.folder)
    return memory, disk


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
