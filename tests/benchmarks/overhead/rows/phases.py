"""Where the job's time goes on each engine, beside what the same steps take with nothing of ours in them."""

import time
from contextlib import closing

import docker

from tests.benchmarks.overhead.bench import FLOOR, JOB_COMMANDS, echoes
from tests.benchmarks.overhead.figures import ratio
from tests.prepare import TEST_IMAGE

ENGINES = {"docker": "Docker", "bubblewrap": "bubblewrap"}
PYTHON_START = 'began=$EPOCHREALTIME; python3 -I -S -c ""; echo $began $EPOCHREALTIME'
BARE_BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "/usr/bin/python3", "-I", "-S", "-c", ""]


def measure(bench):
    def job(engine):
        _, (folder, outputs, (start, *commands, close)) = python.call("timed_job", engine, echoes())
        bench.check_job(folder, outputs, engine)
        return start, sum(commands), close

    def python_start():
        began, ended = map(float, bench.time([*FLOOR[:-1], "bash", "-c", PYTHON_START])[1].split())
        return ended - began

    def empty_container():
        began = time.perf_counter()
        client.containers.run(TEST_IMAGE, "true", network_mode="none", network_disabled=True, remove=True)
        return time.perf_counter() - began

    python, client = bench.library(), bench.enter_context(closing(docker.from_env()))
    bare = {
        "An empty container, through Docker's API": empty_container,
        "An empty Python's start in a new container": python_start,
        "An empty Python under a bare `bwrap`": lambda: bench.time(BARE_BWRAP)[0],
        f"{JOB_COMMANDS} bare spawns": lambda: JOB_COMMANDS * bench.bare_spawn(),
    }
    jobs = [lambda engine=engine: job(engine) for engine in ENGINES]
    floors, *results = bench.interleave(9, bench.floor, *jobs, *bare.values())
    measured = {
        f"{phase} on {name}": seconds
        for name, rounds in zip(ENGINES.values(), results, strict=False)
        for phase, seconds in zip(("The start", "The commands", "The close"), zip(*rounds, strict=True), strict=True)
    }
    measured |= zip(bare, results[len(jobs) :], strict=True)
    return [ratio(name, seconds, floors, "floors") for name, seconds in measured.items()]
