"""A sandbox that cannot mount the host's folders: its files are sent to it, and its changes come back."""

import os
import stat
import subprocess

import docker
import pytest

from murmur import MurError, Sandbox
from murmur.engines.kubernetes.api import CONTAINER
from tests.contract.conftest import AS_ROOT, REMOTE
from tests.contract.test_protection import HERE, git
from tests.support.engines import pods_of
from tests.support.project import bash, eventually

SENDING = [REMOTE, AS_ROOT[0], pytest.param("kubernetes", marks=pytest.mark.cluster)]
pytestmark = pytest.mark.parametrize("engine", SENDING, indirect=True)


def listing(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.read_text() if path.is_file() else None

    return {str(path.relative_to(folder)): described(path) for path in folder.rglob("*")}


def test_every_kind_of_change_comes_back_with_the_commits_and_can_be_undone(project):
    for name in ("edited", "removed", "renamed", "gone/deep/file", "to_folder", "to_file/inner", "same", "run.sh"):
        project.write(f"work/{name}", name)
    work = project.folder / "work"
    os.utime(work / "same", (1_000_000, 1_000_000))
    (work / "link").symlink_to("same")
    project.scripted()
    git(project, "init")
    git(project, "add", ".")
    git(project, "commit", "-m", "start")
    before = listing(work)
    session = project.commands(
        "cd work; stat -c %Y same; readlink link; git log --format=%s",
        "cd work; printf + >> edited; rm -r removed gone to_folder to_file; mv renamed 'new né'; chmod 4755 run.sh",
        "cd work; mkdir to_folder; printf a > to_folder/a; printf b > to_file; ln -sf edited link; mkfifo pipe",
        "git add -A; git -c user.name=a -c user.email=a@b.test commit -qm work",
        arguments=HERE,
    )
    assert (session.stdouts[0].split(), session.exit_codes) == (["1000000", "same", "start"], [0, 0, 0, 0])
    assert listing(work) == {
        "edited": "edited+",
        "new né": "renamed",
        "to_folder": None,
        "to_folder/a": "a",
        "to_file": "b",
        "same": "same",
        "run.sh": "run.sh",
        "link": "edited",
    }
    assert stat.S_IMODE((work / "run.sh").stat().st_mode) == 0o755
    assert git(project, "log", "--format=%s", f"mur/{session.id}").split() == ["work", "start"]
    assert project.mur("undo").returncode == 0
    assert listing(work) == before
    replay = project.mur("run", "--replay", session.id, *HERE)
    assert (replay.returncode, listing(work)) == (0, before), replay.stderr


def test_a_volume_keeps_the_users_folder_of_that_name_from_being_sent_or_changed(project):
    mine = project.write(".venv/bin/python", "mine")
    project.scripted(sandbox={"volumes": [".venv"]})
    script = "ls -A .venv; rm -rf .venv/*; ln -s /usr/bin/python3 .venv/python; touch ~/cache made"
    done = project.mur("exec", *HERE, "--", "sh", "-ec", script)
    assert (done.returncode, done.stdout, "stay in the copy" in done.stderr) == (0, "", False), done.stderr
    assert listing(mine.parent.parent) == {"bin": None, "bin/python": "mine"}
    assert (project.folder / "made").exists()


def test_after_a_conflict_the_advice_on_commits_does_not_say_that_the_folder_has_them(project):
    file = project.write("file", "one")
    project.scripted()
    git(project, "init")
    script = "printf two > file; git add file; git -c user.name=a -c user.email=a@b.test commit -qm work; echo; read _"
    process = project.start("exec", *HERE, "--", "sh", "-c", script, stdin=subprocess.PIPE)
    process.stdout.readline()
    file.write_text("mine")
    _, said = process.communicate("\n", timeout=120)
    assert (file.read_text(), "lacks the session's changes" in said) == ("mine", True), said
    assert (process.returncode, "error[E-RUN-018]" in said) == (1, True)
    assert ("hold it already" in said, "after `mur apply`, take it" in said) == (False, True), said


def test_an_ignored_file_that_both_have_written_does_not_hold_back_the_work(project):
    project.write(".gitignore", "cache/")
    project.scripted()
    git(project, "init")
    script = "mkdir cache __pycache__; printf theirs | tee made cache/both cache/other __pycache__/both; echo; read _"
    process = project.start("exec", *HERE, "--", "sh", "-c", script, stdin=subprocess.PIPE)
    process.stdout.readline()
    cache = project.write("cache/both", "mine").parent
    project.write("__pycache__/both", "mine")
    _, said = process.communicate("\n", timeout=120)
    assert "yours stay: __pycache__/both, cache/both" in said
    assert (listing(cache), (project.folder / "made").read_text()) == ({"both": "mine", "other": "theirs"}, "theirs")
    assert project.mur("apply", "--force").returncode == 0
    assert listing(cache) == {"both": "theirs", "other": "theirs"}


def test_a_copy_waits_for_apply_and_a_fork_starts_from_the_running_sandbox(in_project, user):
    file = in_project.write("work/file", "one")
    with Sandbox(workdir="work", copy=True, **user) as box:
        box.exec("printf two > file")
        with box.fork() as fork:
            assert fork.exec("cat file; printf three > file").stdout == "two"
        assert box.exec("cat file").stdout == "two"
    assert file.read_text() == "one"
    assert in_project.mur("apply", fork.session_id, "--workdir", "work").returncode == 0
    assert file.read_text() == "three"


def test_closing_raises_if_the_work_could_not_be_applied(in_project, user):
    file = in_project.write("work/file", "one")
    with pytest.raises(MurError, match="were not applied"), Sandbox(workdir="work", **user) as box:  # noqa: PT012
        box.exec("printf two > file")
        file.write_text("mine")
    assert file.read_text() == "mine"


def test_a_fork_of_a_fresh_workspace_has_its_files_and_links(in_project, user):
    with Sandbox(**user) as box:
        box.exec("mkdir a; printf x > a/file; ln -s /usr/bin a/bin; touch dropped")
        box.fork().close()
        box.exec("rm dropped")
        with box.fork() as fork:
            assert fork.exec("cat a/file; readlink a/bin; ls").stdout.split() == ["x/usr/bin", "a"]


def test_a_kill_leaves_nothing_on_the_engine_and_the_work_so_far_for_apply(project, engine):
    project.scripted([bash("printf half > made; sleep 100")])
    process, session, _ = project.start_session("--task", "Go.", *HERE)
    eventually(lambda: list((project.home / ".murmur").glob("copies/**/made")), 120)
    volumes = {
        mount["Name"]
        for container in (project.sandboxes_of(session) if engine == "docker" else ())
        for mount in container["Mounts"]
        if mount["Destination"] == "/.murmur-storage"
    }
    assert len(volumes) == (engine == "docker")
    process.kill()
    eventually(lambda: not project.sandboxes_of(session))
    eventually(lambda: not volumes & {each.name for each in docker.from_env().volumes.list()})
    assert project.mur("apply").returncode == 0
    assert (project.folder / "made").read_text() == "half"


def test_work_comes_back_from_a_sandbox_that_was_killed(project, engine):
    project.scripted([bash("printf kept > made", "sleep 100")])
    process, session, _ = project.start_session("--task", "Go.", *HERE)
    eventually(lambda: session.events("shell"), 120)
    if engine == "docker":
        docker.from_env().api.kill(f"murmur-{session.id}")
    else:
        (pod,) = pods_of(session.id)
        (status,) = (each for each in pod["status"]["containerStatuses"] if each["name"] == CONTAINER)
        kill = ["ctr", "--namespace=k8s.io", "task", "kill", "--signal=KILL", status["containerID"].partition("://")[2]]
        subprocess.run(["docker", "exec", "murmur-test-cluster", *kill], check=True)
    assert process.wait(60) == 1
    assert (project.folder / "made").read_text() == "kept"


def test_what_is_over_the_limit_stays_behind_and_ends_the_session(project):
    project.scripted(
        [bash("printf small > small; truncate -s 100G sparse"), "done"],
        capabilities={"resources": {"workdir_max_bytes": 5 << 20}},
    )
    done = project.mur("run", "--task", "Go.", *HERE)
    assert (done.returncode, "E-RUN-013" in done.stderr, "sparse (over the size limit)" in done.stderr) == (
        1,
        True,
        True,
    )
    assert ((project.folder / "small").read_text(), (project.folder / "sparse").exists()) == ("small", False)
