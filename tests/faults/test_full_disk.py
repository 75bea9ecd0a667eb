"""A disk that fills up: under the trace, the blobs, the workdir, and `~/.murmur`."""

import os
import random
import re
import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.artifacts.samples import state, tool
from tests.faults.disk import Disk
from tests.faults.lockstep import PHASES, Moment
from tests.support.project import bash

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a disk that Docker sees")


@pytest.fixture
def small_disk():
    with ExitStack() as mounted:
        yield lambda folder: mounted.enter_context(closing(Disk(folder)))


@pytest.mark.parametrize(
    ("place", "engine", "in_place"),
    [("folder", "bubblewrap", False), ("folder", "bubblewrap", True), ("home", "docker", True)],
)
def test_a_disk_can_fill_up_at_any_moment(project, make_scenario, small_disk, place, engine, in_place):
    disk, rng = small_disk(getattr(project, place)), random.Random(f"{place} {in_place}")
    scenario = make_scenario(engine, in_place=in_place)
    reference, failures = scenario.run_healthy(), 0
    scenario.reset()
    for moment in (Moment("launch"), *(rng.choice(reference.moments(phase))[0] for phase in PHASES)):
        run = scenario.run(moment=moment, fault=lambda _: disk.fill(names=rng.random() < 0.5))
        disk.free()
        assert run.status in (0, 1), run
        assert (run.status == 1) == ("error[" in run.stderr), run
        assert run.status == 0 or re.search("no space left|disk is full|make room", run.stderr), run
        scenario.check_undo(run)
        failures += run.status
    assert failures
    scenario.run_healthy()


@pytest.mark.parametrize(("capture", "full"), [("content", "blobs"), ("meta", "trace.jsonl")])
def test_a_record_that_does_not_fit_stops_the_agent_and_leaves_no_part_of_itself(
    project, lockstep, small_disk, capture, full
):
    disk, large = small_disk(project.folder), f": {'x' * 100_000}"
    project.scripted([bash("true"), bash(large), bash("touch unrecorded"), "done"], trace={"capture": capture})
    run = lockstep.mur("run", "--task", "Go.", moment=Moment("turns"), fault=lambda _: disk.fill(room=80_000))
    (session,) = project.sessions()
    assert (run.status, run.stderr.count("error["), f"{full}: no space left" in run.stderr) == (1, 1, True), run
    assert [event["event_id"] for event in session.events()] == [each.event_id for each in run.written]
    assert session.events()[-1]["exit_status"] == "failed"
    assert session.result.endswith("no space left on device")
    assert [*session.folder.glob("unrecorded"), *session.folder.glob("blobs/.*")] == []
    assert '"status": "failed"' in lockstep.mur("trace", "show", "--json").stdout
    assert (project.sandboxes_of(session), lockstep.leaked_processes()) == ([], {})
    disk.free()
    assert lockstep.mur("run", "--task", "Go.").status == 0


def test_a_seal_that_does_not_fit_costs_nothing_else(project, small_disk):
    disk = small_disk(project.folder)
    project.use_engine("bubblewrap")
    process = project.start("exec", "--", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE)
    process.stdout.readline()
    disk.fill()  # the trace's last events fit in the page that it has
    _, stderr = process.communicate("")
    (session,) = project.sessions()
    assert (process.returncode, session.event("session_end")["exit_status"]) == (0, "ok"), stderr
    assert re.search("warning: the session is not sealed: .* no space left", stderr)
    assert (os.listdir(session.folder / "logs"), project.mur("trace", "verify").returncode) == (["bootstrap.log"], 3)


def test_an_install_that_does_not_fit_changes_nothing(project, lockstep, small_disk):
    disk = small_disk(project.folder)
    large = project.write("large.mur.zip", tool(version="2.0.0", files={"data": random.Random(0).randbytes(100_000)}))
    assert lockstep.mur("install", project.write("small.mur.zip", tool())).status == 0
    before = state(project)
    disk.fill(room=50_000)
    run = lockstep.mur("install", large)
    assert (run.status, "no space left" in run.stderr, state(project)) == (1, True, before)
    disk.free()
    assert lockstep.mur("install", large).status == 0
