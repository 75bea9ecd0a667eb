"""Seals, and `mur trace verify`."""

import json
import os
import shutil
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from murmur import Sandbox
from murmur.trace import events, verification
from murmur.trace.seal_key import PublicKey, own_key
from murmur.trace.writer import TraceWriter
from tests.rig.rigs import case, rig_test, scripted, write_rig
from tests.support.project import Project, bash, eventually

SEAL = "logs/seal.jsonl"


def verdict(project, *arguments, **options):
    """The exit code, and each problem as (kind, file, line)."""
    done = project.mur("trace", "verify", "--json", *arguments, **options)
    printed = json.loads(done.stdout)
    assert printed["status"] == {0: "verified", 1: "failed", 3: "unsealed"}[done.returncode]
    return done.returncode, [(each["kind"], each["file"], each["line"]) for each in printed["problems"]]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("sealed")
    with closing(Project(root / "project", root / "home")) as project:
        project.use_engine("bubblewrap")
        project.commands("echo older")
        project.commands("echo one", "echo two")
        yield project


@pytest.fixture
def session(original, project):
    """The newer of two sealed sessions, in a copy of their project and home."""
    for name in ("folder", "home"):
        shutil.copytree(getattr(original, name), getattr(project, name), dirs_exist_ok=True)
    return project.sessions()[-1]


def test_an_untouched_session_is_verified(project, session):
    key, done = project.mur("trace", "key").stdout.strip(), project.mur("trace", "verify")
    counts = f"{len(session.events())} events and {len(os.listdir(session.folder / 'blobs'))} blobs"
    assert (done.returncode, done.stdout) == (
        0,
        f"verified: {session.id}\n  {counts} are as they were sealed by {key}\n",
    )
    assert verdict(project, "trace.jsonl", cwd=session.folder) == verdict(project, "@2") == (0, [])
    assert stat.S_IMODE((project.home / ".murmur/keys/seal.key").stat().st_mode) == 0o600


EDITS = {
    "a word": (
        lambda lines: [*lines[:3], lines[3].replace(b"one", b"won"), *lines[4:]],
        [("changed", 4)],
        "line 4 changed",
    ),
    "removed": (lambda lines: lines[:2] + lines[4:], [("missing", 3)], "lines 3 to 4 removed"),
    "inserted": (lambda lines: [lines[0], b"{}\n", *lines[1:]], [("added", 2)], "line 2 added"),
    "appended": (lambda lines: [*lines, b"x"], [("added", 12)], "line 12 added"),
    "cut": (lambda lines: lines[:5], [("cut", 6)], "5 of its 11 lines"),
    "cut in a line": (lambda lines: [*lines[:5], lines[5][:9]], [("cut", 6)], "5 of its 11 lines"),
    "emptied": (lambda lines: [], [("cut", 1)], "0 of its 11 lines"),
    "two places": (
        lambda lines: [b"{}\n", *lines[1:6], *lines[7:]],
        [("changed", 1), ("missing", 7)],
        "line 7 removed",
    ),
    "line ends": (lambda lines: [line[:-1] + b"\r\n" for line in lines], [("changed", 1)], "lines 1 to 11 changed"),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_change_to_the_trace_is_placed(project, session, name):
    (edit, problems, words), trace = EDITS[name], session.folder / "trace.jsonl"
    trace.write_bytes(b"".join(edit(trace.read_bytes().splitlines(keepends=True))))
    assert verdict(project) == (1, [(kind, "trace.jsonl", line) for kind, line in problems])
    assert words in project.mur("trace", "verify").stdout


def test_each_change_to_the_blobs_is_named(project, session):
    changed, removed, piped, *_ = sorted((session.folder / "blobs").iterdir())
    changed.write_bytes(b"other")
    removed.unlink()
    piped.unlink()
    os.mkfifo(piped)
    (session.folder / "blobs/z\x1b[2J").touch()
    found = [("changed", changed.name), ("missing", removed.name), ("changed", piped.name), ("added", "z\x1b[2J")]
    assert verdict(project) == (1, [(kind, f"blobs/{name}", None) for kind, name in found])
    assert "\x1b" not in project.mur("trace", "verify").stdout


def test_a_missing_trace_fails_and_a_missing_session_is_an_error(project, session):
    (session.folder / "trace.jsonl").unlink()
    assert verdict(project, session.folder) == (1, [("missing", "trace.jsonl", None)])
    done = project.mur("trace", "verify", "no/such.jsonl")
    assert (done.returncode, "E-IO-001" in done.stderr) == (1, True)


@pytest.mark.parametrize("swapped", [[SEAL], [SEAL, "trace.jsonl"]])
def test_the_seal_of_another_session_fails(project, session, swapped):
    for name in swapped:
        shutil.copy(project.sessions()[0].folder / name, session.folder / name)
    assert verdict(project) == (1, [("other_session", SEAL, None)])


@pytest.mark.parametrize(
    "edit",
    [
        lambda seal: seal.replace(b'"trace_bytes":', b'"trace_bytes":1'),
        lambda seal: seal.splitlines(keepends=True)[0],
        lambda seal: seal + seal,
        lambda seal: b"",
        lambda seal: b"\n" + b"[" * 100_000,
        lambda seal: b'\n{"key": 1, "signature": []}',
    ],
)
def test_a_seal_that_was_altered_fails(project, session, edit):
    (session.folder / SEAL).write_bytes(edit((session.folder / SEAL).read_bytes()))
    assert verdict(project) == (1, [("bad_seal", SEAL, None)])


def test_another_machine_needs_the_public_key(project, session, tmp_path):
    key = json.loads(project.mur("trace", "key", "--json").stdout)["key"]
    elsewhere = Project(tmp_path / "elsewhere", tmp_path / "its-home")
    shutil.copytree(session.folder, elsewhere.folder / "evidence")
    assert verdict(elsewhere, "./evidence") == (1, [("other_key", SEAL, None)])
    assert verdict(elsewhere, "./evidence", "--key", key) == (0, [])
    assert list(elsewhere.home.iterdir()) == []
    its_own = elsewhere.write("own.pub", elsewhere.mur("trace", "key").stdout)
    assert verdict(elsewhere, "./evidence") == verdict(project, "--key", its_own) == (1, [("other_key", SEAL, None)])
    assert verdict(elsewhere, "./evidence", "--key", its_own, "--key", elsewhere.write("a.pub", key)) == (0, [])


def test_a_bad_key_is_an_error_that_does_not_quote_it(project, session):
    private = project.home / ".murmur/keys/seal.key"
    for given, words in [(private, "private"), (private.read_text(), "private"), ("ed25519:a", "not a"), ("", "not a")]:
        done = project.mur("trace", "verify", "--key", given)
        assert (done.returncode, done.stdout, words in done.stderr) == (1, "", True)
        assert private.read_text()[20:40] not in done.stderr


def test_a_running_or_killed_session_is_unsealed_whatever_its_agent_plants(project):
    plant = f"for each in seal.jsonl {SEAL}; do echo forged > $each; done; mv logs moved; touch done; sleep 100"
    project.scripted([bash(plant)])
    process, session, _ = project.start_session("--task", "Go.")
    eventually((session.folder / "done").exists)
    assert "still running" in project.mur("trace", "verify").stdout
    process.kill()
    process.wait()
    assert verdict(project) == (3, [])
    assert project.mur("trace", "verify").stdout.startswith(f"unsealed: {session.id}\n  nothing was checked")


def test_a_change_on_the_host_before_the_end_is_not_sealed_in(project):
    process = project.start("exec", "--", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE)
    process.stdout.readline()
    with open(project.sessions()[0].folder / "trace.jsonl", "r+b") as trace:
        trace.write(b" ")
    process.communicate("")
    assert verdict(project) == (1, [("changed", "trace.jsonl", 1)])


def test_failed_stopped_and_in_place_sessions_are_sealed_and_upkeep_spares_them(project):
    project.scripted(
        lifecycle={"task_acceptance": "queue", "after_task": "sleep"}, trace={"retain": {"max_sessions": 2}}
    )
    for _ in range(3):
        project.mur("exec", "--workdir", ".", "--", "sh", "-c", "echo out | tee file; false")
    project.start_session()
    project.mur("stop", "tester")
    project.mur("prune", env={"DOCKER_HOST": f"unix://{project.home}/none"})
    assert [verdict(project, each.id) for each in project.sessions()] == [(0, [])] * 3


def test_the_python_api_seals_a_trace_and_its_copy(in_project, capfd):
    with Sandbox(workdir=".", sessions="records") as box:
        box.spawn("sleep 100")
    assert capfd.readouterr() == ("", "")
    assert verdict(in_project, box.trace) == verdict(in_project, f".murmur/{box.session_id}") == (0, [])


def test_every_member_of_a_rig_is_sealed(project):
    write_rig(project, {"one": scripted("done", calls=["two"]), "two": {"stub": ["fine"]}}, case())
    rig_test(project)
    assert [verdict(project, each.folder) for each in project.sessions()] == [(0, [])] * 2


def test_processes_that_start_together_make_one_key(project):
    processes = [project.start("trace", "key") for _ in range(6)]
    assert len({each.communicate() for each in processes} | {(project.mur("trace", "key").stdout, "")}) == 1
    assert os.listdir(project.home / ".murmur/keys") == ["seal.key"]


def test_a_damaged_key_is_kept_and_costs_only_the_seal(project):
    key = project.write(project.home / ".murmur/keys/seal.key", "damaged")
    done = project.mur("exec", "--", "echo", "ran")
    assert (done.returncode, done.stdout, key.read_text()) == (0, "ran\n", "damaged")
    assert f"warning: the session is not sealed: {key} is not a key" in done.stderr
    assert project.sessions()[0].event("session_end")["exit_status"] == "ok"


def test_a_read_only_home_seals_with_a_key_that_is_there_and_otherwise_warns(project):
    mur, read_only = project.launcher, ["bwrap", "--dev-bind", "/", "/", "--ro-bind", project.home, project.home]
    project.use_engine("bubblewrap")
    for expected in (3, 0):
        project.launcher = [*read_only, *mur]
        done = project.mur("exec", "--", "true")
        assert (done.returncode, "not sealed" in done.stderr, verdict(project)[0]) == (0, bool(expected), expected)
        project.launcher = mur
        project.mur("trace", "key")


def test_what_follows_the_end_is_sealed_too_and_far_apart_changes_are_one(in_project):
    trace, keys = in_project.folder / "trace.jsonl", [PublicKey.of(own_key())]
    with closing(TraceWriter(in_project.folder, "ses_1")) as writer:
        for event in (*[events.Shell()] * 6000, events.SessionEnd(), events.Shell(command="x" * (3 << 20))):
            writer.append(event, None)
    assert verification.verify(trace, keys).status == "verified"
    trace.write_bytes(b" " + trace.read_bytes()[:-1] + b" \n")
    assert [each.detail for each in verification.verify(trace, keys).problems] == [
        "there are changes in lines 1 to 6002"
    ]


def test_a_run_loads_cryptography_only_at_its_end(project):
    check = "import sys, murmur.session.standalone; sys.exit('cryptography' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], env=project.env, check=False).returncode == 0
