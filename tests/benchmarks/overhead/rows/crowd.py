"""Many jobs at once on Docker, each an `AsyncSandbox` of one running Python."""

import os

from tests.benchmarks.overhead.bench import echoes
from tests.benchmarks.overhead.figures import ratio

AT_ONCE = 50


def measure(bench):
    def jobs(count=AT_ONCE):
        seconds, (results, busy) = python.call("jobs_at_once", count, echoes())
        assert len(results) == count
        for result in results:
            bench.check_job(*result)
        return seconds, busy

    python = bench.library()
    jobs(1)  # for the imports
    floors, ours = bench.interleave(3, lambda: bench.floor(AT_ONCE), jobs, warm_up=False)
    seconds, busy = zip(*ours, strict=True)
    available = [each * len(os.sched_getaffinity(0)) for each in seconds]
    return [
        ratio(f"{AT_ONCE} jobs at once, in one process", seconds, floors, f"times {AT_ONCE} floors", at_most=1),
        ratio("That process's own share of them", busy, available, "of the processor time"),
    ]
