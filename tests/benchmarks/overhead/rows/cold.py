"""A cold `mur run` on Docker, whose model is a local HTTP server that asks for each of the job's commands in a turn."""

from tests.benchmarks.overhead.bench import JOB_COMMANDS, check_echoes, echoes
from tests.benchmarks.overhead.figures import ratio
from tests.support.project import bash
from tests.support.providers import Anthropic


def measure(bench):
    def run():
        model.replies += [*map(bash, echoes()), "done"]
        seconds, (session,) = bench.run()
        check_echoes(session.stdouts)
        return seconds

    model = bench.enter_context(Anthropic())
    bench.project.write("murmur.yaml", model.manifest(inference={"max_turns": JOB_COMMANDS + 1}))
    floors, runs = bench.interleave(11, bench.floor, run)
    return [ratio(f"A cold `mur run` of {JOB_COMMANDS} turns", runs, floors, "floors", at_most=2.9)]
