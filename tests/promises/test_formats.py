"""What users stored with any release opens whole in this one."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from murmur.engines.docker.builds import BuiltImage, superseded
from murmur.text import compact_json
from murmur.trace.reader import read_events
from tests.artifacts.samples import succeeds
from tests.promises.sample import (
    AGENT_SAMPLE,
    API_SAMPLE,
    COPY_SAMPLE,
    DATABASE_SAMPLE,
    DELTA_SAMPLE,
    EVALUATION_SAMPLE,
    SAMPLES,
    SEAL_SAMPLE,
    in_place,
    project_in,
    unpack,
)
from tests.rig.rigs import rig_test
from tests.serve.served import Served, files_of
from tests.support.folders import contents
from tests.support.postgres import query
from tests.support.project import bash
from tests.support.providers import KEY, Anthropic, Gemini


@pytest.fixture(params=sorted(SAMPLES.glob("*.tar.xz")), ids=lambda path: path.name)
def root(request, tmp_path):
    return unpack(request.param, tmp_path)


def test_a_trace_and_its_blobs(root):
    project = project_in(root)
    (session,) = project.sessions()
    read = [json.loads(compact_json(event.to_json())) for event in read_events(session.folder / "trace.jsonl")]
    for stored, event in zip(session.events(), read, strict=True):
        assert stored.items() <= event.items()
    assert "unlisted.test" in succeeds(project, "trace", "show").stdout
    assert "It is done." in succeeds(project, "trace", "show", "--body", "response", "--turn", 2).stdout


@pytest.mark.parametrize("root", [API_SAMPLE], indirect=True, ids=lambda path: path.name)
def test_a_trace_of_the_python_api(root):
    project = project_in(root, "api")
    (session,) = project.sessions()
    read = [event.to_json() for event in read_events(session.folder / "trace.jsonl")]
    assert json.loads(compact_json(read)) == session.events()
    steps = succeeds(project, "trace", "steps", "--workdir", "records").stdout
    assert all(words in steps for words in ("/workspace/given.txt", "8000", "cat given.txt", "stopped"))


@pytest.mark.parametrize("root", [EVALUATION_SAMPLE], indirect=True, ids=lambda path: path.name)
def test_an_evaluation(root):
    project = project_in(root, "evaluation")
    with in_place(project):
        report = json.loads(succeeds(project, "eval", "show", "--run", "--json", "--output", "out").stdout)
        assert "running 2 of 4 trials" in succeeds(project, "eval", "run", "--resume", "--repeat", 2).stderr
    assert [(arm["passes"], arm["scores_pass"]) for arm in report["total"].values()] == [(1, 1), (0, 1)]
    assert "-old\\n+new" in (project.folder / "out/report.html").read_text()


@pytest.mark.parametrize("root", [DELTA_SAMPLE], indirect=True, ids=lambda path: path.name)
def test_a_trace_of_deltas(root):
    project = project_in(root, "deltas")
    (session,) = project.sessions()
    assert [turn["shared_messages"] for turn in session.events("inference")] == [0, 1, 3]
    turns = json.loads(succeeds(project, "trace", "show", "--json").stdout)["events"]["inference"]
    assert [(len(turn["message_ids"]), len(turn["message_shas"])) for turn in turns] == [(1, 1), (3, 3), (5, 5)]
    for index, text in enumerate(["Count.", "echo one", "one", "echo two", "two"]):
        assert text in succeeds(project, "trace", "show", "--body", f"message:{index}", "--turn", 2).stdout


@pytest.mark.parametrize("root", [AGENT_SAMPLE], indirect=True, ids=lambda path: path.name)
def test_a_trace_of_an_external_agent_and_a_programs_output(root):
    project = project_in(root, "agent")
    session, _ = project.sessions()
    read = json.loads(compact_json([event.to_json() for event in read_events(session.folder / "trace.jsonl")]))
    for stored, event in zip(session.events(), read, strict=True):
        expanded = {key for key in stored if "message" in key or key == "base_event_id"}  # a delta is read in full
        assert {key for key in stored if stored[key] != event.get(key)} <= expanded
    shown = succeeds(project, "trace", "show", "@2").stdout
    assert all(words in shown for words in ("python3", "small", "✗ refused", "1 ok, 1 error, 1 with no result"))
    assert "Fix the greeting" in succeeds(project, "trace", "show", "@2", "--body", "task").stdout
    assert succeeds(project, "trace", "show", "--body", "stdout").stdout == "hello\nworld\n"


@pytest.mark.parametrize("root", [SEAL_SAMPLE], indirect=True, ids=lambda path: path.name)
def test_a_seal_its_key_and_a_second_terminal(root):
    project = project_in(root, "seals")
    (session,) = project.sessions()
    read = [event.to_json() for event in read_events(session.folder / "trace.jsonl")]
    assert json.loads(compact_json(read)) == session.events()
    assert "closed  echo second  exit 0" in succeeds(project, "trace", "steps").stdout
    assert succeeds(project, "trace", "key").stdout == (project.folder / "key.pub").read_text()
    assert succeeds(project, "trace", "verify", "--key", "key.pub").stdout.startswith(f"verified: {session.id}")
    project.mur("exec", "--", "true")
    assert succeeds(project, "trace", "verify", "--key", "key.pub").stdout.startswith("verified")


@pytest.mark.parametrize("root", [SAMPLES / "0.1.0.tar.xz"], indirect=True, ids=lambda path: path.name)
def test_a_session_from_before_seals_is_unsealed(root):
    assert project_in(root).mur("trace", "verify").returncode == 3


def test_a_config_the_stores_a_lock_and_volumes(root):
    project = project_in(root)
    lock = (project.folder / "murmur.lock").read_bytes()
    assert succeeds(project, "beta", "list").stdout.split()[:2] == ["topology", "enabled"]
    assert succeeds(project, "list", "--all").stdout.count("count") == 2
    succeeds(project, "install", "./count.mur.zip")
    project.write("script.yaml", [{"tool_calls": [{"name": "count", "input": {}}]}, bash("cat cache/runs"), "done"])
    with in_place(project):
        succeeds(project, "run", "--workdir", ".", "--task", "Again.")
    session = project.sessions()[-1]
    assert (session.outputs[0].strip(), session.stdouts[1]) == ("three", "xx")
    assert (project.folder / "murmur.lock").read_bytes() == lock


def test_a_conversation(root):
    project = project_in(root)
    with Anthropic(["Yes."]) as provider:
        project.write("murmur.yaml", provider.manifest(name="tester", inference={"api_key": "${MODEL_KEY}"}))
        project.run("--resume", env={"MODEL_KEY": KEY})
    sent = str(provider.requests[0])
    assert all(text in sent for text in ("Do it.", "three", "echo theirs", "It is done."))


@pytest.mark.parametrize("root", [AGENT_SAMPLE], indirect=True, ids=lambda path: path.name)
def test_a_conversation_with_what_its_provider_attached(root):
    project = project_in(root, "attachments")
    with Gemini(["Yes."]) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"api_key": "${MODEL_KEY}"}))
        project.run("--resume", env={"MODEL_KEY": KEY})
    sent = str(provider.requests[0])
    assert provider.refusals == []
    assert ("thought_signature" in sent, "skip_thought" in sent) == (True, False)


def test_snapshots(root):
    project = project_in(root)
    notes = project.folder / "notes.txt"
    with in_place(project):
        assert "+theirs" in succeeds(project, "changes", "--patch").stdout
        succeeds(project, "undo")
    assert (notes.read_text(), notes.stat().st_mode & 0o777) == ("mine\n", 0o640)
    assert not (project.folder / "link").is_symlink()


@pytest.mark.parametrize("root", [COPY_SAMPLE], indirect=True, ids=lambda path: path.name)
def test_copies(root):
    project = project_in(root, "copies")
    before = contents(project.folder)
    with in_place(project):
        assert "kept 1 copy" in succeeds(project, "prune").stderr
        applied = succeeds(project, "apply", "--ignored").stdout
        assert "  out: it is a link that leads out of the folder\n" in applied
        after = contents(project.folder)
        assert {name for name in before | after if before.get(name) != after.get(name)} == {
            *("edited", "gone", "link", "build/new")
        }
        assert (project.folder / "link").read_text() == "theirs\n"
        succeeds(project, "undo")
        succeeds(project, "undo", "@2")
    assert contents(project.folder) == {name: each for name, each in before.items() if name != "applied"}


def test_the_note_of_a_built_image(tmp_path, monkeypatch):
    """It is in no sample, since those are made without Docker."""
    monkeypatch.setenv("HOME", str(tmp_path))
    note = tmp_path / ".murmur/images/murmur-capsule:0123"
    note.parent.mkdir(parents=True)
    note.write_text(json.dumps({"version": 1, "id": "sha256:ab", "dockerfile": f"{tmp_path}/Dockerfile"}))
    assert superseded() == [BuiltImage("murmur-capsule:0123", "sha256:ab", tmp_path / "Dockerfile")]


def test_a_rig_and_its_recording(root):
    assert "replayed)" in rig_test(project_in(root, "rig")).stdout


@pytest.mark.parametrize("into", ["sqlite", "postgresql"])
def test_a_servers_tasks(root, into, request):
    (stored,) = (
        path for name in ("served.db", "state.sqlite") if (path := root / "home/.murmur/serve" / name).exists()
    )
    with closing(sqlite3.connect(stored)) as journal, journal:
        journal.execute("UPDATE tasks SET changed = ?", [time.time()])  # a server forgets a task after a week
        journal.execute("UPDATE tasks SET status = json_set(status, '$.changed', changed)")
    with closing(project_in(root, "served")) as project:
        if into == "postgresql":
            project.env["MURMUR_DATABASE"] = request.getfixturevalue("postgres").new_database()
            assert "imported 1 task and" in project.mur("database", "import").stdout
        served = Served(project, [".", "--warm", 0])
        task = served.caller(capsule="served").get({"id": (project.folder / "task-id").read_text()})
        served.stop()
    assert (task["artifacts"][0]["parts"][0]["text"], files_of(task)) == ("Copied.", {"made.txt": b"ab"})
    if (root / "agent").exists():  # earlier samples are of servers that kept no history
        assert task["history"][0]["parts"][0]["text"].startswith("Copy.")


def test_a_capsules_own_task_file_stays_until_its_tasks_are_forgotten(tmp_path):
    stored = unpack(SAMPLES / "0.1.0.tar.xz", tmp_path) / "home/.murmur/serve/served.db"
    with closing(project_in(tmp_path, "served")) as project:
        for days, stays in ((6, True), (8, False)):
            with closing(sqlite3.connect(stored)) as journal, journal:
                journal.execute("UPDATE tasks SET changed = ?", [time.time() - days * 86400])
            Served(project, [".", "--warm", 0]).stop()
            assert stored.exists() == stays


def test_a_shared_database_and_a_callers_record(tmp_path, postgres):
    with closing(project_in(unpack(DATABASE_SAMPLE, tmp_path), "shared")) as project:
        url = project.env["MURMUR_DATABASE"] = postgres.new_database()
        postgres.client("psql", url, "--set=ON_ERROR_STOP=1", "--file", project.folder / "dump.sql")
        query(url, f"UPDATE tasks SET changed = {time.time()}")
        (recorded,) = project.sessions()
        served = Served(project, [".", "--tokens", "tokens", "--sessions", "records", "--warm", 0])
        ada = served.caller("ada", "shared")
        assert files_of(ada.send(messageId="first")) == {"made.txt": b"ab\n"}
        session = served.session_of(ada.send(blocking=True, contextId="one"))
        assert len(session.events("inference")[0]["message_ids"]) == 5
        pulled = project.mur(
            "trace", "pull", served.url, "--workdir", "pulled", env={"MURMUR_A2A_TOKEN": "token-of-ada"}
        )
        assert pulled.stdout == f"pulled/{recorded.id}\n"
        served.stop()
