import signal
import threading
import time

import pytest

from tests.support.project import bash, eventually
from tests.support.servers import Web

SLACK = 2  # times the promise, for a machine that is running other tests


class Latch(Web):
    """Answers once the test says so."""

    def serve_hello(self, _):
        self.server.opened.wait(200)
        self.answer()


@pytest.fixture
def start_busy(project, serve):
    def start():
        latch = serve(Latch)
        latch.opened = threading.Event()
        place = f"localhost:{latch.port}"
        project.scripted([bash(f"echo partial; curl -s {place}"), "done"], capabilities={"network": {"allow": [place]}})
        process, session, _ = project.start_session("--task", "Go.")
        eventually(lambda: latch.requests, 100)
        return process, session, latch.opened

    return start


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_closes_the_trace_and_removes_the_sandbox_within_two_seconds(project, start_busy, number):
    process, session, _ = start_busy()
    assert project.sandboxes_of(session)
    sent = time.monotonic()
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert time.monotonic() - sent < 2 * SLACK
    assert not project.sandboxes_of(session)
    assert session.stdouts[0].startswith("partial")
    assert [event["exit_status"] for event in session.events()[-2:]] == ["canceled", "canceled"]
    assert session.result == "error: canceled"


@pytest.mark.parametrize("delay", [0, 0.05, 0.2])
def test_a_signal_during_the_start_leaves_nothing_either(project, delay):
    project.scripted([bash("sleep 100"), "done"])
    process, session, _ = project.start_session("--task", "Go.")
    time.sleep(delay)
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
    assert not project.sandboxes_of(session)
    assert session.events()[-1]["event_type"] == "session_end"


def test_the_sandbox_goes_when_mur_is_killed_and_no_other_is_touched(project, start_busy):
    (killed, lost, _), (other, kept, latch) = start_busy(), start_busy()
    killed.kill()
    eventually(lambda: not project.sandboxes_of(lost))
    assert lost.events()[-1]["calls"][0].startswith("bash: echo partial")
    project.commands("true")  # a launch, which sweeps
    latch.set()
    assert other.wait(30) == 0
    assert kept.exit_codes == [0]
    assert not project.sandboxes_of(kept)
