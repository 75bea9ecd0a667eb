"""A model that stalls, or sends garbage, in the middle of a session."""

import os
import random
import re
import signal
import threading

import pytest

from tests.faults.lockstep import Moment
from tests.faults.scenario import FIRST_REPLY
from tests.support.project import eventually
from tests.support.providers import Answer, Anthropic, OpenAi, Raw
from tests.support.providers.replies import sse

NO_BACKOFF = "from murmur.drivers import http; http._backoff = lambda _: 0"
ODD_VALUES = (b"null", b"[]", b"{}", b"-1", b"1e999", b"NaN", b'"\\ud800"', b'"\\u001b[2J"', b"true", b"9" * 5000)


@pytest.fixture
def over():
    """Set when the test ends, so that its stalled replies do."""
    over = threading.Event()
    yield over
    over.set()


def garbage(rng):
    def corrupt(events):
        """One value is swapped for one of another kind, and the stream never ends."""
        events, at = events[:-1], rng.randrange(len(events) - 1)
        value = rng.choice([*re.finditer(rb'(?<=: )("[^"]*"|\d+|null)', events[at])])
        events[at] = events[at][: value.start()] + rng.choice(ODD_VALUES) + events[at][value.end() :]
        return events

    return [
        Raw([rng.randbytes(100_000)]),
        Raw([b"data: " + b"[" * 100_000 + b"\n\n"]),
        Raw([rng.randbytes(1000)], headers={"content-encoding": "gzip"}),
        Raw([b"\x1b[2J" + rng.randbytes(1000)], 503, "application/json"),
        *(Answer("One moment.", **FIRST_REPLY, edit=corrupt) for _ in range(8)),
    ]


def assert_failed_in_turn_two(project, run, problem):
    assert (run.status, "error[E-RUN-007]" in run.stderr, problem in run.stderr) == (1, True, True), run
    assert "\x1b" not in run.stderr
    session = project.sessions()[-1]
    assert (session.exit_codes, session.events()[-1]["exit_status"]) == ([0], "failed")


@pytest.mark.parametrize("kind", [Anthropic, OpenAi])
def test_garbage_is_never_acted_on(project, make_scenario, kind):
    with kind() as provider:
        scenario, replies = make_scenario("bubblewrap", provider=provider), garbage(random.Random(kind.driver))
        for first in range(0, len(replies), 4):
            provider.replies += [FIRST_REPLY, *replies[first : first + 4]]
            assert_failed_in_turn_two(project, scenario.run(prelude=NO_BACKOFF), "(4 attempts)")
        provider.replies += scenario.replies
        scenario.run_healthy()


def test_a_model_that_stalls_is_given_up_on_or_can_be_left(project, make_scenario, over):
    def silence():
        over.wait()
        yield b""

    def keep_alives(on_start=lambda: None):
        on_start()
        while not over.wait(0.02):
            yield b": still here\n\n" + sse({"type": "ping"}, "ping")

    def with_short_timeout(setting):
        """From the second turn on, so that a busy machine cannot fail the first."""
        return f"""{NO_BACKOFF}
reply = http.HttpDriver.reply
def reply_with_short_timeout(driver, prefix, messages):
    if len(messages) > 1:
        {setting}
    return reply(driver, prefix, messages)
http.HttpDriver.reply = reply_with_short_timeout"""

    with Anthropic() as provider:
        scenario = make_scenario("docker", provider=provider)
        provider.replies += [FIRST_REPLY, *(Raw(silence()) for _ in range(4))]
        run = scenario.run(prelude=with_short_timeout("driver._client.timeout = http.httpx.Timeout(60, read=0.2)"))
        assert_failed_in_turn_two(project, run, "timed out (4 attempts)")

        eventually(lambda: not provider.replies)
        provider.replies += [FIRST_REPLY, Raw(keep_alives())]
        assert_failed_in_turn_two(
            project, scenario.run(prelude=with_short_timeout("http.STALL_SECONDS = 3")), "has stalled"
        )

        eventually(lambda: not provider.replies)
        runs = []
        provider.replies += [FIRST_REPLY, Raw(keep_alives(lambda: os.kill(runs[0].pid, signal.SIGINT)))]
        assert scenario.run(moment=Moment("launch"), fault=runs.append).status == 128 + signal.SIGINT
        assert project.sessions()[-1].events()[-1]["exit_status"] == "canceled"

        provider.replies += scenario.replies
        scenario.run_healthy()
