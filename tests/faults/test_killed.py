"""`kill -9` of `mur`."""

import itertools
import random
import re
import shutil
import signal
from collections import Counter

import pytest

from murmur.artifacts.store import ArtifactStore
from tests.artifacts.samples import pins, sha256, stored, tool
from tests.faults.lockstep import PHASES
from tests.hooks.test_conversations import told

# A round of moments. The phases that hold the most come twice.
ROUND = (*PHASES, "launch", "creation", "shutdown")
# With one kill each among the imports, these make a hundred. None ends on "creation": the daemon could still be making
# that container when the last run removes orphans.
MOMENTS = {("docker", False): 20, ("docker", True): 20, ("bubblewrap", False): 36, ("bubblewrap", True): 20}


def kill_among_imports(scenario, rng):
    """Python names each import on stderr. That pipe is small, so `mur` cannot get far ahead of its reader."""
    process = scenario.project.start(*scenario.arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, pipesize=4096)
    for _ in range(rng.randrange(20, 200)):
        assert process.stderr.readline().startswith("import time")
    process.kill()
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize(("engine", "in_place"), MOMENTS)
def test_mur_can_be_killed_at_any_moment(make_scenario, engine, in_place):
    """Each killed run is also the next run of the one before, and must have had no error until then."""
    scenario, rng = make_scenario(engine, in_place=in_place), random.Random(f"{engine} {in_place}")
    reference = scenario.reference_run()
    scenario.reset()
    kill_among_imports(scenario, rng)
    phases, fault_phases = list(itertools.islice(itertools.cycle(ROUND), MOMENTS[engine, in_place])), Counter()
    for phase in phases:
        run = scenario.run(moment=reference.draw(phase, rng))
        assert run.status == -signal.SIGKILL, run
        assert not re.search("^(warning|error)", run.stderr, re.MULTILINE), run
        scenario.check_undo(run)
        fault_phases[run.fault_step.phase] += 1
    assert fault_phases == Counter(phases)
    scenario.run_healthy()


def test_a_kill_leaves_no_half_of_what_hides_a_record_from_git_or_gives_it_a_repository(make_scenario):
    scenario = make_scenario("bubblewrap", in_place=True)
    moments = scenario.reference_run().before(r"os\.rename .*(\.gitignore|terms\.json)|os\.rmdir .*/git/ses_\w+$")
    assert len(moments) == 3
    for moment in moments:
        assert scenario.run(moment=moment).status == -signal.SIGKILL
    scenario.run_healthy()


def test_a_kill_while_a_conversation_is_stored_loses_at_most_that_task(project, lockstep):
    project.use_engine("bubblewrap")
    project.scripted(["ok"], context={"retain": {"max_messages": 100}}, lifecycle={"conversation": "threaded"})
    lockstep.mur("run", "--context", "kept", "--task", "first")
    moments = lockstep.mur("run", "--context", "kept", "--task", "second").before(r".*kept\.jsonl")
    for number, moment in enumerate(moments):
        killed = lockstep.mur("run", "--context", "kept", "--task", str(number), moment=moment)
        assert (killed.status, killed.fault_step.phase) == (-signal.SIGKILL, "storing")
    assert lockstep.mur("run", "--context", "kept", "--task", "last").stderr == ""
    appended = [text for number in range(1, len(moments)) for text in (str(number), "ok")]
    assert appended
    assert told(project.sessions()[-1]) == ["first", "ok", "second", "ok", *appended, "last"]
    assert [path.name for path in project.home.glob(".murmur/conversations/*/*")] == ["kept.jsonl"]


def test_an_undo_that_is_killed_is_finished_by_the_next(make_scenario, lockstep):
    scenario = make_scenario("bubblewrap", in_place=True)
    scenario.run_healthy()
    moments = lockstep.mur("undo").before(r".*\.mur-")
    assert len(moments) >= 3
    for moment in moments:
        assert lockstep.mur("undo", "--redo").status == 0
        assert lockstep.mur("undo", moment=moment).status == -signal.SIGKILL
        assert scenario.edited.read_text() in ("first\n", "first\nmore\n")
        assert lockstep.mur("undo").status == 0
        assert scenario.git("status", "--porcelain") == ""


@pytest.mark.parametrize("replacing", [False, True])
def test_an_install_killed_at_any_step_leaves_the_old_copy_or_the_new(project, lockstep, replacing):
    old, new = tool() if replacing else None, tool(description="new")
    archive, previous = project.write("new.mur.zip", new), old and project.write("old.mur.zip", old)

    def install_afresh(moment=None):
        shutil.rmtree(project.folder / ".murmur", ignore_errors=True)
        (project.folder / "murmur.lock").unlink(missing_ok=True)
        if old:
            assert lockstep.mur("install", previous).status == 0
            (project.folder / "murmur.lock").unlink()
        return lockstep.mur("install", archive, moment=moment)

    moments = install_afresh().before(r"os\.rename|os\.rmdir|open .*(sha256|lock)")
    whole = sorted(project.folder.rglob("*"))
    assert len(moments) >= 4
    for moment in moments:
        assert install_afresh(moment).status == -signal.SIGKILL
        found = ArtifactStore(project.folder / ".murmur/artifacts", "project").find("count", "1.0.0")
        assert (found and found.read().data) in (old, new)
        assert ("count" in lockstep.mur("list").stdout) == bool(found)
        assert lockstep.mur("install", archive).status == 0
        assert (stored(project.folder).read_bytes(), sorted(project.folder.rglob("*"))) == (new, whole)
        assert pins(project) == {"count": ("1.0.0", {"any": sha256(new)})}
