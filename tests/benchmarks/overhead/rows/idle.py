"""Sessions of `mur serve` that have done the job and wait for another: their memory, and their processor time."""

import ctypes
import re
import subprocess
import time
from pathlib import Path
from statistics import median

from tests.benchmarks.overhead.bench import check_echoes, echoes
from tests.benchmarks.overhead.figures import Figure

SESSIONS = 20
WATCH_SECONDS = 5
NO_CPU = 0.01  # percent of a core: below this, the server's own ticking hides it


def measure(bench):
    def add_session():
        session = served.session_of(caller.send(blocking=True))
        check_echoes(session.stdouts)
        (container,) = bench.project.sandboxes_of(session)
        return int(subprocess.check_output(["docker", "inspect", "--format", "{{.State.Pid}}", container["Id"]]))

    bench.script(echoes())
    served = bench.serve()
    caller, server = served.caller(), served.process.pid
    pids = [server, add_session()]  # the first session pays for the imports
    memory_before, busy_before = _megabytes(server), _percent_busy(pids)
    runtimes = [add_session() for _ in range(SESSIONS)]
    busy = (_percent_busy(pids + runtimes) - busy_before) / SESSIONS
    memory = (_megabytes(server) - memory_before) / SESSIONS
    of = f"{SESSIONS} sessions"
    return [
        Figure("An idle session's runtime", [median(map(_megabytes, runtimes))], "MB", at_most=20, detail=of),
        Figure("An idle session, in `mur serve`", [memory], "MB", at_most=2, detail=of),
        Figure("An idle session's CPU, in both", [max(busy, 0)], "% of a core", at_most=NO_CPU, detail=of),
    ]


def _megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def _percent_busy(pids):
    time.sleep(1)  # for the last task's work to end
    before = sum(map(_processor_seconds, pids))
    time.sleep(WATCH_SECONDS)
    return (sum(map(_processor_seconds, pids)) - before) / WATCH_SECONDS * 100


def _processor_seconds(pid):
    """To the nanosecond, where /proc counts in hundredths of a second."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0, f"process {pid} is not visible"
    return time.clock_gettime(clock.value)
