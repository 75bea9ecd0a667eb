import signal
import time

import pytest

from tests.support.project import bash, eventually

SLACK = 2  # times the promise, for a machine that is running other tests


def start_busy(project):
    project.scripted([bash("echo partial; touch started; until [ -e go ]; do sleep 0.05; done"), "done"])
    process, session, _ = project.start_session("--task", "Go.")
    eventually((session.folder / "started").exists)
    return process, session


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_closes_the_trace_and_removes_the_sandbox_within_two_seconds(project, number):
    process, session = start_busy(project)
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


def test_the_sandbox_goes_when_mur_is_killed_and_no_other_is_touched(project):
    (killed, lost), (other, kept) = start_busy(project), start_busy(project)
    killed.kill()
    eventually(lambda: not project.sandboxes_of(lost))
    assert lost.events()[-1]["calls"][0].startswith("bash: echo partial")
    project.commands("true")  # a launch, which sweeps
    (kept.folder / "go").touch()
    assert other.wait(30) == 0
    assert kept.exit_codes == [0]
    assert not project.sandboxes_of(kept)
