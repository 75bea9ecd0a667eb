import pytest

from tests.support.project import bash, eventually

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


def test_retention_keeps_the_newest_the_running_and_other_capsules_sessions(project):
    other = project.commands(name="other")
    project.scripted([bash("touch started; sleep 100")])
    _, running, _ = project.start_session("--task", "Go.")
    eventually((running.folder / "started").exists)
    runs = [project.commands("mkdir -p a/b; chmod 500 a", trace={"retain": {"max_sessions": 2}}) for _ in range(3)]
    assert project.sessions() == [other, running, *runs[1:]]


def test_retention_by_age_goes_by_the_sessions_id(project):
    old, recent = project.commands(), project.commands()
    old.folder.rename(old.folder.with_name("ses_0190" + old.id[8:]))
    newest = project.commands(trace={"retain": {"max_age": "14d"}})
    assert project.sessions() == [recent, newest]
