"""A cold `mur run` on Docker, whose model is a local HTTP server that asks for each of the job's commands in a turn."""

import time

from tests.benchmarks.overhead.bench import JOB_COMMANDS, check_echoes, echoes
from tests.benchmarks.overhead.figures import ratio
from tests.support.project import bash
from tests.support.providers import Anthropic


def measure(bench):
    def run():
        model.replies += [*map(bash, echoes()), "done"]
        began = time.time()
        seconds, (session,) = bench.run()
        check_echoes(session.stdouts)
        return seconds, session.event("session_start")["timestamp"] / 1000 - began

    model = bench.enter_context(Anthropic())
    bench.project.write("murmur.yaml", model.manifest(inference={"max_turns": JOB_COMMANDS + 1}))
    floors, runs = bench.interleave(11, bench.floor, run)
    seconds, loading = zip(*runs, strict=True)
    return [
        ratio(f"A cold `mur run` of {JOB_COMMANDS} turns", seconds, floors, "floors", at_most=2.9),
        ratio("Of that, before its session starts", loading, floors, "floors"),
    ]
