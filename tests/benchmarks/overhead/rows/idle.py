"""Sessions of `mur serve` that have done the job and wait for another: their memory, and their processor time."""

import ctypes
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.benchmarks.overhead.bench import check_echoes, echoes
from tests.benchmarks.overhead.figures import Figure
from tests.serve.served import state_of

SESSIONS = 20
MANY = 1000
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


def thousand(bench):
    """On bubblewrap, where each has run one command. Only the server is watched."""

    def add_session(_=None):
        task = caller.send(blocking=True)
        assert state_of(task) == "completed", task

    bench.project.env["MURMUR_ENGINE"] = "bubblewrap"
    bench.script(echoes(1))
    served = bench.serve("--max-sessions", MANY + 1)
    caller, server = served.caller(), served.process.pid
    add_session()
    memory_before, busy_before = _megabytes(server), _percent_busy([server])
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(add_session, range(MANY)))
    busy = (_percent_busy([server]) - busy_before) / MANY
    memory = (_megabytes(server) - memory_before) / MANY
    assert served.gauge("sessions") == MANY + 1
    return [
        Figure(f"One of {MANY:,} idle sandboxes, in `mur serve`", [memory], "MB", at_most=0.5, detail="on bubblewrap"),
        Figure("Its CPU there", [max(busy, 0)], "% of a core", at_most=NO_CPU, detail="on bubblewrap"),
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
