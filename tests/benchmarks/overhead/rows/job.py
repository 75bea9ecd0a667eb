"""The job: a cold process, 20 commands, and the sandbox gone."""

from statistics import median

from tests.benchmarks.overhead.bench import check_echoes, echoes
from tests.benchmarks.overhead.figures import ratio
from tests.benchmarks.overhead.peers import PEERS

ROUNDS = 15


def beside_peers(bench):
    contenders = [peer.contender(bench) for peer in PEERS]
    floors, docker, bubblewrap, *theirs = bench.interleave(ROUNDS, *_ours(bench), *contenders)
    return [
        *_in_floors(floors, docker, bubblewrap),
        *(
            ratio(f"The job with {peer}", seconds, floors, "floors", bar=str(peer))
            for peer, seconds in zip(PEERS, theirs, strict=True)
        ),
        ratio("The faster peer, against `mur` on Docker", min(theirs, key=median), docker, "times as long"),
    ]


def alone(bench):
    return _in_floors(*bench.interleave(ROUNDS, *_ours(bench)))


def _ours(bench):
    def job(engine):
        seconds, (session,) = bench.run(engine)
        check_echoes(session.stdouts)
        return seconds

    bench.script(echoes())
    return bench.floor, lambda: job("docker"), lambda: job("bubblewrap")


def _in_floors(floors, docker, bubblewrap):
    return [
        ratio("The job on Docker", docker, floors, "floors", at_most=2.6, bar="mur on Docker"),
        ratio("The job on bubblewrap", bubblewrap, floors, "floors", bar="mur on bubblewrap"),
    ]
