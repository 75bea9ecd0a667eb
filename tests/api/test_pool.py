"""Pools: sandboxes that are started ahead, and each used once."""

import asyncio
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from murmur import AsyncSandboxPool, MurError, SandboxPool
from murmur.trace.addresses import is_withheld
from murmur.workspace.snapshots.history import list_orphans
from tests.api.conftest import local_only, recorded
from tests.support.engines import processes_of
from tests.support.project import eventually

on_bubblewrap = pytest.mark.parametrize("engine", ["bubblewrap"])


def waiting(project, count):
    """The sessions of the sandboxes that nobody has taken, once that many are up."""

    def ready():
        found = [each for each in project.sessions() if is_withheld(each.folder)]
        logs = (each.folder / "logs" / "bootstrap.log" for each in found)
        return len(found) == count and all(log.exists() and "ready" in log.read_text() for log in logs) and found

    return eventually(ready)


@local_only
def test_each_sandbox_was_started_ahead_and_is_used_once_and_the_unused_leave_nothing(in_project):
    with SandboxPool(2, env={"A": "1"}) as pool:
        ahead = waiting(in_project, 2)
        assert in_project.mur("trace", "show").returncode == 1
        with pool.take() as first, pool.take() as second:
            assert {first.session_id, second.session_id} == {each.id for each in ahead}
            assert first.exec("touch mine; echo $A").stdout == "1\n"
            assert second.exec("ls").stdout == ""
        unused = waiting(in_project, 2)
    assert [each.id for each in in_project.sessions()] == [each.id for each in ahead]
    assert not any(map(in_project.sandboxes_of, (*ahead, *unused)))
    kinds = [event["event_type"] for event in recorded(first).events()]
    assert kinds == ["session_start", "task_start", "shell", "task_end", "session_end"]
    assert in_project.mur("trace", "verify", first.session_id).returncode == 0


@on_bubblewrap
def test_threads_may_take_more_than_its_size_and_keep_them_after_it_has_closed(in_project):
    before = threading.active_count()
    with SandboxPool(1) as pool, ThreadPoolExecutor(4) as threads:
        boxes = list(threads.map(lambda _: pool.take(), range(4)))
    assert [box.exec("echo up").stdout for box in boxes] == ["up\n"] * 4
    with boxes[0].fork() as fork:
        assert fork.exec("true").exit_code == 0
    for box in boxes:
        box.close()
    assert {each.id for each in in_project.sessions()} == {box.session_id for box in (*boxes, fork)}
    assert [each.event("task_end")["exit_status"] for each in in_project.sessions()] == ["ok"] * 5
    eventually(lambda: threading.active_count() <= before)
    with pytest.raises(MurError, match="the pool is closed"):
        pool.take()


@on_bubblewrap
def test_a_task_begins_when_its_sandbox_is_taken(in_project):
    async def run():
        async with AsyncSandboxPool(1) as pool:
            (ahead,) = in_project.sessions()
            assert ahead.events("task_start") == []
            async with await pool.take() as box:
                assert (box.session_id, (await box.exec("echo hi")).stdout) == (ahead.id, "hi\n")

    asyncio.run(run())
    assert [each.exit_codes for each in in_project.sessions()] == [[0]]


@on_bubblewrap
def test_one_that_is_lost_while_it_waits_is_replaced(in_project):
    with SandboxPool(1) as pool:
        (lost,) = waiting(in_project, 1)
        for pid in processes_of(lost.id):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: not lost.folder.exists())
        (replacement,) = waiting(in_project, 1)
        with pool.take() as box:
            assert (box.session_id, box.exec("true").exit_code) == (replacement.id, 0)


@on_bubblewrap
def test_each_has_its_own_copy_and_an_unused_copy_goes_with_its_snapshots(in_project, tmp_path):
    in_project.write("repo/file", "old")
    manifest = in_project.write(
        "murmur.yaml", {"name": "a", "version": "1", "sandbox": {"setup": {"run": ["touch b"]}}}
    )
    arguments = {"manifest": manifest, "workdir": "repo", "copy": True, "sessions": tmp_path / "records"}
    with SandboxPool(2, **arguments) as pool, pool.take() as box:
        box.write_file("file", "new")
    assert [each.id for each in in_project.sessions()] == [box.session_id]
    assert [each.name for each in (tmp_path / "records").glob("ses_*")] == [box.session_id]
    assert [each.name.partition("-")[0] for each in (in_project.home / ".murmur/copies").iterdir()] == [box.session_id]
    assert list_orphans() == []
    assert (box.apply(), (in_project.folder / "repo/file").read_text()) == (["b", "file"], "new")


def committing_pool(project):
    """The arguments of a pool whose set-up changes a repository and commits, and a function that lists the branches."""
    git = "git -c user.name=a -c user.email=a@example.test"
    repo = project.write("repo/file", "old").parent
    subprocess.run(
        f"git init -q && git add . && {git} commit -qm first", shell=True, cwd=repo, env=project.env, check=True
    )
    setup = {"run": [f"touch b && git add b && {git} commit -qm set-up"]}
    project.write("murmur.yaml", {"name": "a", "version": "1", "sandbox": {"setup": setup}})
    listing = ["git", "for-each-ref", "--format=%(refname:short)", "refs/heads/mur"]
    arguments = {"manifest": "murmur.yaml", "workdir": "repo", "copy": True, "sessions": "records"}
    return arguments, lambda: subprocess.check_output(listing, cwd=repo, env=project.env, text=True).split()


@on_bubblewrap
def test_no_command_picks_an_unused_copy_and_its_commits_make_no_branch(in_project):
    arguments, branches = committing_pool(in_project)
    with SandboxPool(2, **arguments) as pool:
        with pool.take() as box:  # the older of the two
            box.write_file("file", "new")
        for command in (["trace", "show", "--workdir", "records"], ["changes", "--workdir", "repo"]):
            assert box.session_id in in_project.mur(*command).stdout
        assert in_project.mur("apply", "--workdir", "repo").returncode == 0
    assert (in_project.folder / "repo/file").read_text() == "new"
    assert branches() == [f"mur/{box.session_id}"]
    assert list(in_project.home.glob(".murmur/git/ses_*")) == []
    assert in_project.mur("trace", "verify", box.trace).returncode == 0


@on_bubblewrap
def test_the_unused_copies_of_a_killed_pool_are_not_taken_for_lost_work(python):
    arguments, branches = committing_pool(python)
    start = f"import logging, murmur, os; logging.basicConfig(); pool = murmur.SandboxPool(1, **{arguments}).start()"
    assert python.mur(f"{start}; os._exit(9)").returncode == 9
    (left,) = (python.folder / "records").glob("ses_*")
    eventually(lambda: not processes_of(left.name))
    done = python.mur(start)
    assert (done.returncode, done.stderr, branches()) == (0, "", [])
    assert [*python.folder.rglob("ses_*"), *python.home.glob(".murmur/*/ses_*")] == []


@on_bubblewrap
def test_a_start_that_fails_says_why_and_leaves_nothing(in_project, caplog):
    setup = {"run": ["echo no such package; exit 3"]}
    manifest = in_project.write("murmur.yaml", {"name": "a", "version": "1", "sandbox": {"setup": setup}})
    with pytest.raises(MurError, match=r"(?s)exit code 3.*no such package"):
        SandboxPool(2, manifest=manifest).start()
    with pytest.raises(MurError, match="bubblewrap has only the image"):
        SandboxPool(2, image="other").start()
    assert in_project.sessions() == []
    assert "did not start" in caplog.text
    assert "setup.log" not in caplog.text  # which has gone with its session


@pytest.mark.parametrize(
    ("size", "arguments", "words"),
    [
        (0, {}, "size: 0 is not a whole number"),
        (1, {"workdir": "."}, "cannot all work in one folder"),
        (1, {"url": "http://127.0.0.1:1", "token": "made-up"}, "url: a pool's sandboxes are run by this process"),
        (1, {"engine": "other"}, "there is no engine"),
    ],
)
@on_bubblewrap
def test_a_bad_argument_is_named_before_anything_starts(in_project, size, arguments, words):
    with pytest.raises(MurError, match=words):
        SandboxPool(size, **arguments)


@pytest.mark.parametrize(
    "program",
    ["murmur.SandboxPool(2).start()", "asyncio.run(murmur.AsyncSandboxPool(2).start())"],
    ids=["blocking", "async"],
)
@on_bubblewrap
def test_a_pool_that_nobody_closes_leaves_nothing(python, program):
    done = python.mur(f"import asyncio, murmur; {program}")
    assert (done.returncode, done.stderr, python.sessions()) == (0, "", [])


@on_bubblewrap
def test_the_next_pool_removes_what_a_killed_one_left(python):
    killed = python.start("import murmur; murmur.SandboxPool(2).start(); input()", stdin=subprocess.PIPE)
    left = waiting(python, 2)
    killed.kill()
    eventually(lambda: not any(map(python.sandboxes_of, left)))
    assert python.mur("import murmur; murmur.SandboxPool(1).start().close()").returncode == 0
    assert python.sessions() == []
