"""The sandbox that an evaluation starts ahead, for the next trial."""

import signal

from tests.evaluation.datasets import evaluate, verdicts, write_cases
from tests.evaluation.test_resuming import WAIT, sandboxes
from tests.support.project import eventually


def start_four_and_one_ahead(project, model):
    (project.folder / "gate").mkdir()
    sandbox = {"mounts": [{"source": "gate", "target": "/gate"}], "setup": {"run": ["touch prepared"]}}
    project.write("murmur.yaml", model.manifest(sandbox=sandbox))
    write_cases(project, *[WAIT] * 4, ": fifth", ": sixth")
    process = project.start("eval", "run", "--jobs", 4)
    eventually(lambda: len(model.tasks) == 4 and sum(bool(each.events("setup")) for each in project.sessions()) == 5)
    return process


def test_its_set_up_runs_early_and_its_agent_waits_for_a_free_job(project, model):
    process = start_four_and_one_ahead(project, model)
    ahead = project.sessions()[-1]
    assert (len(sandboxes(project)), ahead.events("task_start")) == (5, [])
    project.write("gate/open", "")
    assert process.wait() == 0

    first_free = min(each.event("session_end")["timestamp"] for each in project.sessions()[:4])
    assert ahead.event("task_start")["timestamp"] >= first_free
    assert (verdicts(evaluate(project, "--resume")), len(project.sessions())) == (["pass"] * 6, 6)


def test_after_a_stop_it_leaves_no_session_and_its_trial_is_still_to_be_run(project, model):
    process = start_four_and_one_ahead(project, model)
    started = project.sessions()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130

    assert project.sessions() == started[:4]
    assert not any(map(project.sandboxes_of, started))
    assert not list(project.home.glob(".murmur/copies/*"))
    project.write("gate/open", "")
    assert verdicts(evaluate(project, "--resume")) == ["pass"] * 6
