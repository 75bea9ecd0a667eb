import os
import shutil
import time

import pytest

from tests.support.folders import contents, git
from tests.support.project import bash, eventually
from tests.support.traces import Written, sha

HERE = ["--workdir", "."]


def test_a_replay_runs_the_recorded_calls_with_no_model_and_no_key(project):
    recorded = project.commands("echo made > file", "cat file task.md; echo $HOME")
    project.scripted(
        artifacts=[{"name": "murmur-driver-openai", "version": "1", "runtime": "driver"}],
        inference={
            "driver": {"artifact": "murmur-driver-openai"},
            "endpoint": "https://model.example.test",
            "model": "m",
            "api_key": "${UNSET_KEY}",
        },
        trace=None,
    )
    done = project.mur("run", "--replay", recorded.id[-6:], "--strict")
    assert (done.returncode, done.stderr) == (0, "replay: 0 of 2 tool results differ from the recording\n")
    replayed = project.sessions()[-1]
    assert replayed.folder.parent == recorded.folder.parent
    assert (replayed.stdouts, replayed.result) == (recorded.stdouts, "done")


def test_a_replay_works_on_a_copy_and_shows_what_differs(project, tmp_path):
    project.write("input.txt", "old\n")
    project.write(".env", "A=1\n")
    project.write(".gitignore", "input.txt")  # so it is copied as it is now
    cache = tmp_path / "cache"
    cache.mkdir()
    commands = ("cat input.txt .env", "echo $HOME; rm input.txt; touch made; touch /cache/x 2>/dev/null; true")
    mounts = [{"source": str(cache), "target": "/cache", "writable": True}]
    project.commands(*commands, arguments=HERE, sandbox={"mounts": mounts})
    for path in (project.folder / "made", cache / "x"):
        path.unlink()
    project.write("input.txt", "new \x1b[2J\n")

    done = project.mur("run", "--replay", "@1", *HERE, env={"TMPDIR": str(cache)})
    assert done.returncode == 0
    assert "turn 0: the result of bash differs" in done.stderr
    assert "\n-old\n+new \\x1b[2J\n" in done.stderr
    assert "replay: 1 of 2 tool results differ" in done.stderr
    assert (project.folder / "input.txt").exists()
    assert not (project.folder / "made").exists()
    assert list(cache.iterdir()) == []
    assert project.sessions()[-1].folder.parent == project.folder / ".murmur"


def test_a_replay_starts_from_the_sessions_snapshot_with_git_as_it_was(project):
    project.write("input.txt", "committed")
    git(project.folder, "init", "add .", "commit -m first")
    project.write("input.txt", "mine")
    look = "cat input.txt; ls; git log --oneline; git status --short input.txt; rm input.txt; touch made"
    recorded = project.commands(look, arguments=HERE)
    assert "first\n M input.txt" in recorded.stdouts[0]
    git(project.folder, "commit -am second")
    now = contents(project.folder)
    done = project.mur("run", "--replay", "@1", "--strict")
    assert (done.returncode, done.stderr) == (0, "replay: 0 of 1 tool results differ from the recording\n")
    assert contents(project.folder) == now


def test_a_replay_takes_the_address_that_trace_list_gives(project):
    project.commands("echo older")
    project.write("input.txt", "mine")
    project.commands("cat input.txt", arguments=HERE)
    shutil.rmtree(project.home / ".murmur" / "snapshots")
    done = project.mur("run", "--replay", "@1")
    assert project.sessions()[-1].event("shell")["command"] == "cat input.txt"
    assert f"pass --workdir {project.folder} to work on a copy" in done.stderr


def test_a_copy_does_not_hold_itself_when_temporary_files_go_in_the_workdir(project):
    (temporary := project.folder / "tmp").mkdir()
    project.write(".gitignore", "tmp")
    project.commands("ls tmp | grep -c copy", arguments=HERE)
    done = project.mur("run", "--replay", "@1", "--strict", *HERE, env={"TMPDIR": str(temporary)})
    assert done.returncode == 0, done.stderr


def test_a_difference_between_a_tab_and_a_space_can_be_seen(project):
    project.write("input.txt", "a b\n")
    project.write(".gitignore", "input.txt")
    project.commands("cat input.txt", arguments=HERE)
    project.write("input.txt", "a\tb\n")
    assert "\n-a b\n+a\tb\n" in project.mur("run", "--replay", "@1", *HERE).stderr


def test_a_replay_takes_all_its_turns_when_the_manifest_names_no_model(project):
    project.commands(*["true"] * 11)
    project.scripted(inference=None, artifacts=None)
    done = project.mur("run", "--replay", "@1", "--strict")
    assert (done.returncode, done.stderr) == (0, "replay: 0 of 11 tool results differ from the recording\n")


def test_a_strict_replay_stops_at_the_first_difference(project):
    project.commands("cat /proc/sys/kernel/random/uuid", "echo later")
    assert project.mur("run", "--replay", "@1", "--strict").returncode == 1
    replayed = project.sessions()[-1]
    assert len(replayed.events("shell")) == 1
    assert replayed.events()[-1]["event_type"] == "session_end"


def test_a_replay_has_no_network_unless_it_is_live(project, serve):
    server = serve()
    recorded = project.commands(
        f"curl -s localhost:{server.port}", capabilities={"network": {"allow": [f"localhost:{server.port}"]}}
    )
    closed = project.mur("run", "--replay", recorded.id)
    assert "--live opens it" in closed.stderr
    assert server.connections == 1
    assert project.mur("run", "--replay", recorded.id, "--live", "--strict").returncode == 0
    assert server.connections == 2


@pytest.mark.parametrize("capture", ["meta", "none"])
def test_a_recording_without_bodies_is_refused_with_the_setting_to_change(project, capture):
    project.commands("true", trace={"capture": capture})
    done = project.mur("run", "--replay", "@1")
    assert (done.returncode, done.stdout) == (1, "")
    assert "`trace.capture: content`" in done.stderr


def test_a_body_that_was_altered_is_refused(project):
    recorded = project.commands("true")
    body = recorded.folder / "blobs" / recorded.events("inference")[0]["response_sha"]
    body.write_text(body.read_text().replace("true", "false"))
    assert "error[E-TRC-001]" in project.mur("run", "--replay", "@1").stderr


def test_a_body_that_is_a_link_is_refused(project):
    recorded = project.commands("true")
    body = recorded.folder / "blobs" / recorded.events("inference")[0]["response_sha"]
    body.symlink_to(body.rename(project.folder / "moved"))
    assert "is not a regular file" in project.mur("run", "--replay", "@1").stderr


@pytest.mark.parametrize("body", ["prose", "[]", '{"content":[{"type":"text","text":7}]}'])
def test_a_body_that_is_not_a_message_is_refused(project, body):
    project.scripted()
    Written().turn(0, message_shas=[sha(body)], response_sha=sha(body)).end().save(project, bodies=[body])
    assert "in a form that cannot be replayed" in project.mur("run", "--replay", "@1").stderr


def test_a_replay_does_not_cost_its_recording_a_place_under_retention(project):
    recorded = project.commands("true", trace={"retain": {"max_sessions": 1}})
    assert project.mur("run", "--replay", "@1").returncode == 0
    assert project.sessions()[0] == recorded


def test_retention_keeps_the_newest_the_running_and_other_capsules_sessions(project):
    other = project.commands(name="other")
    project.scripted([bash("touch started; sleep 100")])
    _, running, _ = project.start_session("--task", "Go.")
    eventually((running.folder / "started").exists)
    runs = [project.commands("mkdir -p a/b; chmod 500 a", trace={"retain": {"max_sessions": 2}}) for _ in range(3)]
    assert project.sessions() == [other, running, *runs[1:]]


def test_retention_removes_the_folder_of_a_run_that_was_killed_before_its_first_event(project):
    def left(digit, seconds_ago, *files):
        folder = project.folder / "workdir" / f"ses_{digit * 32}"
        (folder / "out").mkdir(parents=True)
        for name, text in files:
            (folder / name).write_text(text)
        os.utime(folder, (time.time() - seconds_ago,) * 2)
        return folder

    killed = [left("1", 100), left("2", 100, ("trace.jsonl", ""), (".gitignore", "*\n"))]
    starting, with_work = left("3", 0), left("4", 100, ("out/result.txt", "mine"))
    project.commands(trace={"retain": {"max_sessions": 9}})
    assert [folder.exists() for folder in (*killed, starting, with_work)] == [False, False, True, True]


def test_retention_by_age_goes_by_the_sessions_id(project):
    old, recent = project.commands(), project.commands()
    old.folder.rename(old.folder.with_name("ses_0190" + old.id[8:]))
    newest = project.commands(trace={"retain": {"max_age": "14d"}})
    assert project.sessions() == [recent, newest]


def test_a_slow_session_does_not_remove_a_newer_one_that_ended_first(project):
    retain = {"retain": {"max_sessions": 1}}
    project.scripted([bash("touch started; until [ -e go ]; do sleep 0.1; done"), "done"], trace=retain)
    process, slow, _ = project.start_session("--task", "Go.")
    eventually((slow.folder / "started").exists)
    quick = project.commands(trace=retain)
    (slow.folder / "go").touch()
    assert process.wait(60) == 0
    assert project.sessions() == [slow, quick]


def test_retention_spares_an_old_folder_in_which_a_session_is_running(project):
    old = project.commands()
    project.scripted([bash("touch started; sleep 100")])
    _, running, _ = project.start_session("--task", "Go.", "--workdir", old.folder)
    eventually((old.folder / "started").exists)
    newest = project.commands(trace={"retain": {"max_sessions": 1}})
    assert project.sessions() == [old, running, newest]


def test_retention_removes_a_folder_that_its_agent_made_read_only(project):
    project.use_engine("bubblewrap")
    if os.getuid() == 0:  # who could remove it anyway
        project.become(4321)
    project.commands().folder.chmod(0o500)
    newest = project.commands(trace={"retain": {"max_sessions": 1}})
    assert project.sessions() == [newest]
