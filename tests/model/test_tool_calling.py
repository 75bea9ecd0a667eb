"""A real model finishes a task with `bash`, through our turn loop and both wire formats."""

import pytest

from tests.model.server import TOOL_CALLING

SERIAL_NUMBER = "73920485"  # not random, so that every run gives the model the same prompts
PATIENCE_SECONDS = 900  # on a busy machine, one turn takes minutes

pytestmark = [pytest.mark.model, pytest.mark.timeout(PATIENCE_SECONDS + 60)]


@pytest.fixture(scope="module")
def model():
    return TOOL_CALLING


def request_text(session, turn):
    """All that the model was sent in a turn: the system prompt, the tools and the messages."""
    shas = [turn["system_sha"], turn["tools_sha"], *turn["message_shas"]]
    return "".join((session.folder / "blobs" / sha).read_text() for sha in shas)


def test_the_model_runs_a_command_in_the_sandbox_and_answers_from_its_output(project, write_manifest):
    project.write("stock/serial.txt", f"{SERIAL_NUMBER}\n")
    write_manifest(
        capabilities={"shell": {"allow": ["bash"]}},
        inference={"max_turns": 2},
        sandbox={"mounts": [{"source": "stock", "target": "/inventory"}]},  # a path that only the sandbox has
        trace={"capture": "content"},
    )
    task = "Run `cat /inventory/serial.txt` with bash, and tell me the serial number."
    done = project.mur("run", "--task", task, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, done.stderr

    (session,) = project.sessions()
    call = session.event("tool_call")
    assert (call["tool_name"], call["input"]) == ("bash", {"command": "cat /inventory/serial.txt"})
    assert (session.exit_codes, session.stdouts) == ([0], [SERIAL_NUMBER])
    calling, answering = session.events("inference")
    assert SERIAL_NUMBER not in request_text(session, calling)
    assert SERIAL_NUMBER in request_text(session, answering)
    assert SERIAL_NUMBER in session.result
