"""What a long session costs in memory and on disk. Its model is behind HTTP, so each turn sends the earlier ones."""

import shutil
from collections import deque
from functools import partial
from operator import attrgetter

from tests.benchmarks.overhead.bench import RUN
from tests.benchmarks.overhead.figures import Figure, digits
from tests.gateway.programs import agent_manifest
from tests.support.project import bash
from tests.support.providers import Anthropic

SHORT, LONG = 100, 1000
OUTPUT_BYTES = 1000  # of each command, which makes the last request about as large as a context window


def of_our_loop(bench):
    def manifest(form, model, turns):
        return model.manifest(inference={"max_turns": turns + 1}, trace={"message_lists": form})

    return [
        figure
        for form in ("full", "delta")
        for figure in _figures(bench, f"`message_lists: {form}`", partial(manifest, form), attrgetter("stdouts"))
    ]


def through_gateway(bench):
    return _figures(bench, "through the model gateway", lambda model, _: agent_manifest(model), attrgetter("outputs"))


def _figures(bench, how, manifest, printed):
    short, long = (_session(bench, turns, manifest, printed) for turns in (SHORT, LONG))
    return [
        Figure(f"{name} over {LONG:,} turns, {how}", [many / 1e6], "MB", detail=f"{digits(few / 1e6)} MB over {SHORT}")
        for name, few, many in zip(("Peak memory", "Disk"), short, long, strict=True)
    ]


def _session(bench, turns, manifest, printed):
    """The most bytes that `mur` held, and the bytes that it added to the project and the home folder."""
    project = bench.project
    with Anthropic([*(bash(f"printf %0{OUTPUT_BYTES}d {number}") for number in range(turns)), "done"]) as model:
        model.requests = deque(maxlen=0)  # or the server would keep them all
        project.write("murmur.yaml", manifest(model, turns))
        before = _bytes_in(bench.folder)
        memory = project.peak_memory(*RUN[1:])
    disk = _bytes_in(bench.folder) - before
    (session,) = project.sessions()
    bench.check_over(session)
    assert list(map(int, printed(session))) == list(range(turns))
    shutil.rmtree(session.folder)
    return memory, disk


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
