"""Safe beside any other test: `mur prune` knows only of what was made from its own home folder."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import uuid

import pytest
from docker.errors import NotFound

from murmur.disk import lock_folder
from murmur.engines.build_context import plan_build
from murmur.engines.docker import owners
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.images import Images
from murmur.telemetry.stack.state import StackState
from murmur.workspace.snapshots.history import take_first
from murmur.workspace.snapshots.store import DATABASE, store_folder
from tests.prepare import TEST_IMAGE
from tests.support.engines import has_engine, require
from tests.support.project import bash, eventually


def prune(project, *arguments, status=0, **options):
    """The size of each thing that it lists, by name, and all that it said."""
    done = project.mur("prune", *arguments, **options)
    assert done.returncode == status, done.stderr
    return {name: size for size, name in re.findall(r" ([\d.]+ \w?B|\?)  (.+)", done.stdout)}, done


@pytest.fixture
def daemon(project, monkeypatch):
    project.use_engine("docker")
    monkeypatch.setenv("DOCKER_CONFIG", project.env["DOCKER_CONFIG"])
    monkeypatch.setenv("HOME", str(project.home))
    daemon = Daemon.connect()
    with contextlib.closing(daemon):
        yield daemon


def test_only_this_homes_dead_containers_and_superseded_images_go(project, daemon, monkeypatch, request):
    require(has_engine("bubblewrap"), "bubblewrap")
    api, unique = daemon.api, uuid.uuid4().hex
    # Under a host name of its own, or another test's launch would remove these containers first.
    project.launcher[:0] = ["bwrap", "--dev-bind", "/", "/", "--unshare-uts", "--hostname", unique]

    def at_the_end(remove, name):
        def finish():
            with contextlib.suppress(NotFound):
                remove(name)

        request.addfinalizer(finish)
        return name

    def build(folder, content):
        project.write(f"{folder}/data", (unique + content).encode().ljust(500_000))
        dockerfile = project.write(f"{folder}/Dockerfile", "FROM scratch\nCOPY data /\n")
        return at_the_end(api.remove_image, Images(daemon, lambda _: None).prepare(plan_build(dockerfile, [])))

    def container(name, image, pid):
        labels = owners.labels("")
        labels[owners.OWNER_LABEL] = f"{unique}/{labels[owners.OWNER_LABEL].split('/')[1]}/{pid}"
        api.create_container(image, "true", name=f"{name}-{unique}", labels=labels)
        return at_the_end(api.remove_container, f"{name}-{unique}")

    with subprocess.Popen(["true"]) as gone:
        gone.wait()
    current, superseded, in_use, renamed = (build("app", content) for content in "abcd")
    assert build("app", "a") == current  # the edits were undone
    orphan = build("deleted", "e")
    shutil.rmtree(project.folder / "deleted")
    api.tag(renamed, at_the_end(api.remove_image, f"murmur-test-{unique}"))
    dead, alive = container("dead", superseded, gone.pid), container("alive", in_use, os.getpid())
    monkeypatch.setenv("HOME", str(project.home / "another"))
    theirs = build("theirs", "f")
    shutil.rmtree(project.folder / "theirs")
    their_dead = container("theirs", TEST_IMAGE, gone.pid)

    def present():
        names = {each["Names"][0][1:] for each in api.containers(all=True, filters={"name": unique})}
        return names | {tag for tag in (current, superseded, in_use, renamed, orphan, theirs) if api.images(tag)}

    before, expected = present(), {dead: "0 B", superseded: "500.0 kB", orphan: "500.0 kB"}
    listed, done = prune(project, "--dry-run")
    assert (listed, present()) == (expected, before)
    assert done.stdout.endswith("Would remove 3, freeing 1.0 MB.\n")
    assert prune(project)[0] == expected
    assert present() == {current, in_use, renamed, theirs, alive, their_dead}


def test_what_a_killed_session_left_goes_and_what_a_running_one_uses_stays(project, daemon, tmp_path):
    home = project.home / ".murmur"
    outside = project.write("outside/file", "not ours").parent

    def start(name):
        (workdir := tmp_path / name).mkdir()
        fill = f"cd kept; mkdir shut; head -c 2000000 /dev/zero > shut/big; chmod 500 shut; ln -s {outside} link"
        project.scripted(
            [bash(fill), bash("sleep 200")],
            sandbox={"volumes": ["kept"]},
            capabilities={"network": {"allow": [f"{name}.test"]}},
        )
        process, session, _ = project.start_session("--task", "Go.", "--workdir", workdir)
        eventually(lambda: session.events("shell"))
        take_first(workdir, session.id, [".murmur"])
        return process, session

    _, running = start("running")
    in_use = set(home.rglob("*"))
    process, killed = start("killed")
    (volume,) = set(home.glob("volumes/*")) - in_use
    (hosts_file,) = set(home.glob("cache/files/*")) - in_use
    process.kill()
    eventually(lambda: not project.sandboxes_of(killed))
    shutil.rmtree(tmp_path / "killed")
    for file in home.glob("cache/files/*"):
        os.utime(file, (0, 0))
    project.write(tmp_path / "running" / "big", os.urandom(1_500_000))
    take_first(tmp_path / "running", "ses_deleted", [".murmur"])
    in_part, whole = (f"1 deleted session(s) of {tmp_path / name}" for name in ("running", "killed"))
    stack = StackState("stack")
    stack.create()
    for session in (running, killed):
        stack.add_waiting(session.folder / "trace.jsonl")
    precious = ["conversations/a/b.jsonl", "artifacts/a/1.0.0/a.zip", "state/a/b", "serve/a.db", "cache/files/new"]
    for name in (*precious, "running/.ses_enlisting/stop", "artifacts/.staging/half"):
        project.write(home / name, "data")

    before = set(home.rglob("*"))
    doomed = {volume, hosts_file, home / "running" / killed.id, home / "observe/stack/waiting" / killed.id}
    doomed.add(home / "control" / killed.id)
    with lock_folder(home / "artifacts"):  # as during an install
        listed, _ = prune(project, "--dry-run")
    assert (listed.keys(), set(home.rglob("*"))) == ({*map(str, doomed), in_part, whole}, before)
    assert (listed[str(volume)], listed[in_part]) == ("2.0 MB", "?")

    doomed.add(home / "artifacts" / ".staging")
    removed, _ = prune(project)
    assert removed.keys() == {*map(str, doomed), in_part, whole}
    assert (removed[in_part], removed[whole]) == ("1.5 MB", listed[whole])
    doomed.add(store_folder(tmp_path / "killed"))
    assert set(home.rglob("*")) == {path for path in before if not any(map(path.is_relative_to, doomed))}
    assert (outside / "file").exists()

    (store_folder(tmp_path / "running") / DATABASE).write_text("damaged")
    project.write(home / "artifacts/.staging/half", "data")
    removed, done = prune(project, status=1, env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert list(removed) == [str(home / "artifacts" / ".staging")]
    assert "cannot use the snapshots" in done.stderr
    assert "containers and images are left as they are" in done.stderr


def test_what_cannot_be_looked_at_is_not_taken_for_gone(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(project.home))
    (tmp_path / "shut").symlink_to("shut")  # it fails as a folder with no access does, and for root too
    stack = StackState("stack")
    stack.create()
    for name in ("shut", "deleted"):
        owner = {"version": 1, "capsule": "tester", "folder": str(tmp_path / name / "workdir"), "image": "host"}
        project.write(project.home / f".murmur/volumes/{name}-1/owner.json", json.dumps(owner))
        stack.add_waiting(tmp_path / name / f"ses_{name}" / "trace.jsonl")
    removed, _ = prune(project, env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert [os.path.basename(name) for name in removed] == ["deleted-1", "ses_deleted"]
