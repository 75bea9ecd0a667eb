"""Many sessions at once, each doing the job: in one server, and as a process each."""

import time

from tests.benchmarks.overhead.bench import check_echoes, echoes
from tests.benchmarks.overhead.figures import ratio

AT_ONCE = 50


def measure(bench):
    def in_a_server():
        ended = len(served.logged("session ended"))
        began = time.perf_counter()
        for _ in range(AT_ONCE):
            caller.send()
        while len(served.logged("session ended")) < ended + AT_ONCE:  # which it logs once a sandbox is gone
            assert all(line["level"] != "error" for line in served.logged()), served.logged()
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        for session in bench.project.sessions()[-AT_ONCE:]:
            bench.check_over(session)
            check_echoes(session.stdouts)
        return seconds

    def as_processes():
        seconds, sessions = bench.run(copies=AT_ONCE)
        for session in sessions:
            check_echoes(session.stdouts)
        return seconds

    bench.script(echoes(), lifecycle={"after_task": "exit"})
    served = bench.serve("--max-sessions", AT_ONCE)
    caller = served.caller()
    floors, server, processes = bench.interleave(
        2, lambda: bench.floor(AT_ONCE), in_a_server, as_processes, warm_up=False
    )
    unit = f"times {AT_ONCE} floors"
    return [
        ratio(f"{AT_ONCE} jobs at once, in `mur serve`", server, floors, unit, at_most=1.2),
        ratio(f"{AT_ONCE} jobs at once, a `mur run` each", processes, floors, unit, at_most=1.2),
    ]
