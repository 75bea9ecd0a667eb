"""`mur serve`: from a caller's message, in a new context, to the first command's own reading of the clock."""

import time

from tests.benchmarks.overhead.figures import ratio
from tests.serve.served import state_of
from tests.support.project import eventually


def measure(bench):
    def first_command():
        sent = time.time()
        task = caller.send(blocking=True)
        assert state_of(task) == "completed", task
        session = served.session_of(task)
        eventually(lambda: session.events("session_end") and not bench.project.sandboxes_of(session))
        return float(*session.stdouts) - sent

    bench.script(["echo $EPOCHREALTIME"], lifecycle={"after_task": "exit"})
    served = bench.serve()
    caller = served.caller()
    waits, floors = bench.interleave(11, first_command, bench.floor)
    return [ratio("`mur serve`, message to first command", waits, floors, "floors", at_most=0.1)]
