"""Many jobs at once on Docker, each an `AsyncSandbox` of one running Python."""

from tests.benchmarks.overhead.bench import echoes
from tests.benchmarks.overhead.figures import ratio

AT_ONCE = 50


def measure(bench):
    def jobs(count=AT_ONCE):
        seconds, results = python.call("jobs_at_once", count, echoes())
        assert len(results) == count
        for result in results:
            bench.check_job(*result)
        return seconds

    python = bench.library()
    jobs(1)  # for the imports
    floors, ours = bench.interleave(3, lambda: bench.floor(AT_ONCE), jobs, warm_up=False)
    return [ratio(f"{AT_ONCE} jobs at once, in one process", ours, floors, f"times {AT_ONCE} floors", at_most=1)]
