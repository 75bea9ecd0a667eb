"""`mur serve`: from a caller's message, in a new context, to the first command's own reading of the clock."""

import time

from tests.benchmarks.overhead.bench import Bench
from tests.benchmarks.overhead.figures import ratio
from tests.serve.served import state_of
from tests.support.project import eventually


def measure(bench):
    other = bench.enter_context(Bench(bench.folder / "cold"))
    warm, cold, floors = bench.interleave(11, _contender(bench, warm=1), _contender(other, warm=0), bench.floor)
    return [
        ratio("`mur serve`, message to first command, warm", warm, floors, "floors", at_most=0.1),
        ratio("The same with `--warm 0`", cold, floors, "floors"),
    ]


def _contender(bench, warm):
    def settle():
        """So that no sandbox is starting or ending while something else is timed."""
        eventually(lambda: (served.gauge("sessions"), served.gauge("warm_sandboxes")) == (0, warm))

    def first_command():
        sent = time.time()
        task = caller.send(blocking=True)
        assert state_of(task) == "completed", task
        settle()
        session = served.session_of(task)
        bench.check_over(session)
        assert (session.event("session_start")["timestamp"] < sent * 1000 - 1) == bool(warm)
        return float(*session.stdouts) - sent

    bench.script(["echo $EPOCHREALTIME"], lifecycle={"after_task": "exit"})
    served = bench.serve("--warm", warm)
    caller = served.caller()
    settle()
    return first_command
