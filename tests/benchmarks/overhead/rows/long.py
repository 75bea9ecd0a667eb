"""Whether a turn slows as a session grows. It is from one reply of the model to the next, with a command between."""

from itertools import pairwise
from statistics import median

from tests.benchmarks.overhead.bench import check_echoes, echoes
from tests.benchmarks.overhead.figures import ratio

AROUND = 5  # turns on each side of the tenth and the thousandth, since one alone is noise


def measure(bench):
    count = 1000 + AROUND
    bench.script(echoes(count))
    (sessions,) = bench.interleave(3, lambda: _turns(bench, count), warm_up=False)
    late, early = ([median(turns[at - 1 - AROUND : at + AROUND]) for turns in sessions] for at in (1000, 10))
    return [ratio("Turn 1,000 of a session", late, early, "times turn 10", at_most=2)]


def _turns(bench, count):
    _, (session,) = bench.run()
    check_echoes(session.stdouts, count)
    return [later - earlier for earlier, later in pairwise(map(_moment, session.events("inference")))]


def _moment(event):
    """In seconds. A timestamp has whole milliseconds, but an id has their fraction too."""
    digits = event["event_id"].removeprefix("evt_")
    return (int(digits[:12], 16) + int(digits[13:16], 16) / 4096) / 1000
