"""From `SandboxPool.take` to the result of the sandbox's first command, on Docker."""

from pathlib import Path

from tests.benchmarks.overhead.figures import ratio
from tests.support.project import Recorded


def measure(bench):
    def first_command():
        _, (folder, output, seconds) = python.call("from_pool", "echo hi")
        session = Recorded(Path(folder))
        assert (output, session.exit_codes, bench.project.sessions()[-1]) == ("hi\n", [0], session)
        bench.check_over(session)
        return seconds

    python = bench.library()
    floors, firsts = bench.interleave(11, bench.floor, first_command)
    return [ratio("From the pool to a first command's result", firsts, floors, "floors", at_most=0.02)]
