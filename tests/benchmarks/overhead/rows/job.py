"""The job: from a running Python, a new sandbox, 20 commands, a full trace, and the sandbox gone."""

from statistics import median

from tests.benchmarks.overhead.bench import echoes
from tests.benchmarks.overhead.figures import ratio
from tests.benchmarks.overhead.peers import CONTAINER_PEERS, PROCESS_PEERS

ROUNDS = 11


def beside_peers(bench):
    peers = (*CONTAINER_PEERS, *PROCESS_PEERS)
    contenders = [peer.contender(bench) for peer in peers]
    floors, docker, bubblewrap, *theirs = bench.interleave(ROUNDS, *_ours(bench), *contenders)
    seconds = dict(zip(peers, theirs, strict=True))

    def lead(measure, kind, ours, at_least):
        best = min((seconds[peer] for peer in kind), key=median)
        return ratio(measure, best, ours, "times as long", at_least=at_least)

    return [
        *_in_floors(floors, docker, bubblewrap),
        *(ratio(f"The job with {peer}", seconds[peer], floors, "floors", bar=str(peer)) for peer in peers),
        lead("The faster container peer, against `mur` on Docker", CONTAINER_PEERS, docker, 4),
        lead("The faster process peer, against `mur` on bubblewrap", PROCESS_PEERS, bubblewrap, 2),
    ]


def alone(bench):
    return _in_floors(*bench.interleave(ROUNDS, *_ours(bench)))


def _ours(bench):
    def job(engine):
        seconds, result = python.call("job", engine, echoes())
        bench.check_job(*result, engine)
        return seconds

    python = bench.library()
    return bench.floor, lambda: job("docker"), lambda: job("bubblewrap")


def _in_floors(floors, docker, bubblewrap):
    return [
        ratio("The job on Docker", docker, floors, "floors", at_most=1, bar="mur on Docker"),
        ratio("The job on bubblewrap", bubblewrap, floors, "floors", at_most=0.3, bar="mur on bubblewrap"),
    ]
