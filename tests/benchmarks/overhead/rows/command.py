"""One call of `Sandbox.exec` on Docker, against a Python in a plain container that starts the same command itself."""

from statistics import median

from tests.benchmarks.overhead.bench import echoes
from tests.benchmarks.overhead.figures import ratio


def measure(bench):
    def recorded():
        _, (folder, outputs, (_, *seconds, _)) = python.call("timed_job", "docker", echoes())
        bench.check_job(folder, outputs)
        return median(seconds)

    python = bench.library()
    commands, spawns = bench.interleave(15, recorded, bench.bare_spawn)
    return [ratio("One recorded command", commands, spawns, "bare spawns", at_most=1.5)]
