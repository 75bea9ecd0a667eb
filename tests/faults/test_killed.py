"""`kill -9` of `mur`."""

import itertools
import random
import re
import shutil
import signal
from collections import Counter

import pytest

from murmur.artifacts.store import Store
from tests.artifacts.samples import pins, sha256, stored, tool
from tests.faults.lockstep import PHASES
from tests.hooks.test_conversations import told

# A round of moments. The phases that hold the most come twice.
ROUND = (*PHASES, "launch", "creation", "shutdown")
# With one kill each among the imports, these make a hundred. None ends on "creation": the daemon could still be making
# that container when the last run sweeps.
MOMENTS = {("docker", False): 20, ("docker", True): 20, ("bubblewrap", False): 36, ("bubblewrap", True): 20}


def kill_among_imports(scene, chance):
    """Python names each import on stderr. That pipe is small, so `mur` cannot get far ahead of its reader."""
    process = scene.project.start(*scene.arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, pipesize=4096)
    for _ in range(chance.randrange(20, 200)):
        assert process.stderr.readline().startswith("import time")
    process.kill()
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize(("engine", "borrowed"), MOMENTS)
def test_mur_can_be_killed_at_any_moment(stage, engine, borrowed):
    """Each killed run is also the next run of the one before, and must have gone without a hitch until then."""
    scene, chance = stage(engine, borrowed=borrowed), random.Random(f"{engine} {borrowed}")
    rehearsal = scene.rehearse()
    scene.forget()
    kill_among_imports(scene, chance)
    phases, struck = list(itertools.islice(itertools.cycle(ROUND), MOMENTS[engine, borrowed])), Counter()
    for phase in phases:
        run = scene.run(moment=rehearsal.draw(phase, chance))
        assert run.status == -signal.SIGKILL, run
        assert not re.search("^(warning|error)", run.stderr, re.MULTILINE), run
        scene.check_undo(run)
        struck[run.struck.phase] += 1
    assert struck == Counter(phases)
    scene.run_well()


def test_a_kill_leaves_no_half_of_what_hides_a_record_from_git_or_lends_it_a_repository(stage):
    scene = stage("bubblewrap", borrowed=True)
    moments = scene.rehearse().before(r"os\.rename .*(\.gitignore|terms\.json)|os\.rmdir .*/git/ses_\w+$")
    assert len(moments) == 3
    for moment in moments:
        assert scene.run(moment=moment).status == -signal.SIGKILL
    scene.run_well()


def test_a_kill_while_a_conversation_is_stored_loses_at_most_that_task(project, lockstep):
    project.use_engine("bubblewrap")
    project.scripted(["ok"], context={"retain": {"max_messages": 100}}, lifecycle={"conversation": "threaded"})
    lockstep.mur("run", "--context", "kept", "--task", "first")
    moments = lockstep.mur("run", "--context", "kept", "--task", "second").before(r".*kept\.jsonl")
    for number, moment in enumerate(moments):
        killed = lockstep.mur("run", "--context", "kept", "--task", str(number), moment=moment)
        assert (killed.status, killed.struck.phase) == (-signal.SIGKILL, "storing")
    assert lockstep.mur("run", "--context", "kept", "--task", "last").stderr == ""
    appended = [text for number in range(1, len(moments)) for text in (str(number), "ok")]
    assert appended
    assert told(project.sessions()[-1]) == ["first", "ok", "second", "ok", *appended, "last"]
    assert [path.name for path in project.home.glob(".murmur/conversations/*/*")] == ["kept.jsonl"]


def test_an_undo_that_is_killed_is_finished_by_the_next(stage, lockstep):
    scene = stage("bubblewrap", borrowed=True)
    scene.run_well()
    moments = lockstep.mur("undo").before(r".*\.mur-")
    assert len(moments) >= 3
    for moment in moments:
        assert lockstep.mur("undo", "--redo").status == 0
        assert lockstep.mur("undo", moment=moment).status == -signal.SIGKILL
        assert scene.edited.read_text() in ("first\n", "first\nmore\n")
        assert lockstep.mur("undo").status == 0
        assert scene.git("status", "--porcelain") == ""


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
        found = Store(project.folder / ".murmur/artifacts", "project").find("count", "1.0.0")
        assert (found and found.read().data) in (old, new)
        assert ("count" in lockstep.mur("list").stdout) == bool(found)
        assert lockstep.mur("install", archive).status == 0
        assert (stored(project.folder).read_bytes(), sorted(project.folder.rglob("*"))) == (new, whole)
        assert pins(project) == {"count": ("1.0.0", {"any": sha256(new)})}
