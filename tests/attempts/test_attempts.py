"""`mur run --attempts`, and `mur changes` with two sessions."""

import json
import os
import re
import signal

import pytest

from tests.gateway.programs import WORKER, command
from tests.support.project import bash, eventually

ADDS = r"""touch checked; python3 -c 'from add import add; exit(0 if add(2, 3) == 5 else "\033[2Jwrong")' """
FIXES = r"""case $MURMUR_ATTEMPT in
  1) sed -i 's/return a - b/total = a + b\n    return total/' add.py; echo one > one.txt ;;
  2) sed -i 's/a - b/a + b/' add.py ;;
  3) sed -i 's/a - b/a * b/' add.py ;;
esac
git commit -qam Fix"""
SUBTRACTS = "def add(a, b):\n    return a - b\n"


def attempts(project, count, *flags, status=0):
    done = project.mur("run", "--task", "Go.", "--attempts", count, *flags)
    assert done.returncode == status, done.stderr
    return done


def reported(project, count, *flags, status=0):
    return json.loads(attempts(project, count, "--json", *flags, status=status).stdout)


@pytest.mark.parametrize("agent", [None, {"command": command(WORKER)}], ids=["our loop", "external"])
def test_the_table_names_the_smallest_change_that_passes_and_apply_takes_it(project, sh, agent):
    file = project.write("add.py", SUBTRACTS)
    project.scripted([bash(FIXES), "Fixed."], agent=agent, inference={"pricing": {"input": 3, "output": 15}})
    sh("git init -q; git add .; git commit -qm Start")

    done = attempts(project, 3, "--check", ADDS)

    sessions = sorted(project.sessions(), key=lambda session: session.event("session_start")["attempt"])
    title, *rows = (re.split(r"  +", line) for line in done.stdout.splitlines()[:4])
    assert title == ["#", "SESSION", "STATUS", "CHECK", "TOKENS", "COST", "TIME", "LINES", "BRANCH"]
    assert [(row[3], row[7]) for row in rows] == [("pass", "+3 -1"), ("pass", "+1 -1"), ("fail", "+1 -1")]
    for row, session in zip(rows, sessions, strict=True):
        end, cost = session.event("task_end"), sum(turn["cost_usd"] for turn in session.events("inference"))
        tokens = end["input_tokens"] + end["output_tokens"]
        assert (row[1], row[4], row[5]) == (session.id[-8:], f"{tokens:,}", f"${cost:.4f}")
        assert sh(f"git log -1 --format=%s {row[8]}") == "Fix"
    assert (
        "2 of 3 attempts passed. The best is attempt 2, with the smallest change.\nIt changed add.py.\n" in done.stdout
    )
    assert "│ \\x1b[2Jwrong" in done.stderr
    assert "wrong" in (sessions[2].folder / "logs" / "check.log").read_text()
    assert (file.read_text(), sh("git status --porcelain")) == (SUBTRACTS, "")

    unnamed = project.mur("apply")
    assert (unnamed.returncode, "name the attempt" in unnamed.stderr) == (1, True)
    assert project.mur(*re.search(r"mur (apply \w+)", done.stdout)[1].split()).returncode == 0
    assert (file.read_text(), sh("git status --porcelain")) == (SUBTRACTS.replace("-", "+"), "M add.py")


def test_attempts_run_at_once_and_see_only_their_own_edits(project):
    (project.home / "met").mkdir()
    meet = "touch /met/$MURMUR_ATTEMPT own$MURMUR_ATTEMPT; until [ $(ls /met | wc -l) = 3 ]; do sleep 0.05; done"
    mounts = [{"source": str(project.home / "met"), "target": "/met", "writable": True}]
    project.scripted([bash(meet), "Done."], sandbox={"mounts": mounts, "ports": ["8123"]})
    done = attempts(project, 3, "--check", "echo own*", "--json")
    assert [each["check"]["output"] for each in json.loads(done.stdout)["attempts"]] == ["own1", "own2", "own3"]
    assert done.stderr.count("the attempts share what is mounted writable") == 1


def test_it_exits_1_if_none_passes(project):
    project.scripted([bash("echo x > x"), "Done."])
    result = reported(project, 2, "--check", "[ $MURMUR_ATTEMPT = 1 ] && sleep 60", "--check-timeout", 1, status=1)
    assert result["best"] is None
    assert [each["check"]["status"] for each in result["attempts"]] == ["timed_out", "fail"]
    assert result["attempts"][0]["lines"] == {"files": 1, "added": 1, "removed": 0}


def test_a_check_whose_program_is_missing_says_how_to_install_it(project):
    project.scripted()
    assert attempts(project, 2, "--check", "no-such-program -q", status=1).stderr.count("sandbox.setup.run") == 1


def test_pythons_caches_are_no_work_though_git_does_not_ignore_them(project):
    caches = [".pytest_cache", "a.egg-info", "a/__pycache__"]
    project.write("a/__pycache__/x", "old\n")
    removed = project.write("gone/__pycache__/x", "")
    project.scripted([bash(f"rm -r gone; mkdir -p {' '.join(caches)}; echo x | tee x {{{','.join(caches)}}}/x"), "."])

    (attempt,) = reported(project, 1)["attempts"]
    said = project.mur("apply", attempt["session_id"]).stdout

    assert attempt["lines"] == {"files": 2, "added": 1, "removed": 0}
    assert said.partition("--ignored` brings them in:")[2].split() == caches
    assert [name for name in caches if (project.folder / name).exists()] == ["a/__pycache__"]
    assert ((project.folder / "a/__pycache__/x").read_text(), removed.parents[1].exists()) == ("old\n", False)


def test_a_tie_goes_to_the_cheapest_and_its_files_are_named(project):
    project.scripted([bash("touch x$MURMUR_ATTEMPT; [ $MURMUR_ATTEMPT = 2 ] || seq 500"), "Done."])
    (project.home / "link").symlink_to(project.folder)
    said = attempts(project, 2, "--workdir", project.home / "link").stdout
    assert "The best is attempt 2, as the cheapest of those with the smallest change." in said
    assert "It changed x2." in said


def test_an_edit_in_a_projects_own_egg_info_is_work(project):
    fixture = project.write("demo.egg-info/PKG-INFO", "Version: 1\n")
    project.scripted([bash("echo Version: 2 > demo.egg-info/PKG-INFO"), "."])
    assert project.mur("apply", reported(project, 1)["best"]).returncode == 0
    assert fixture.read_text() == "Version: 2\n"


def test_a_second_attempt_is_applied_only_once_the_first_is_undone_or_by_force(project):
    def apply(attempt, *flags):
        return project.mur("apply", attempt["session_id"], *flags)

    def made():
        return sorted(path.name[:6] for path in project.folder.glob("made-*"))

    shared = project.write("shared", "broken\n")
    project.scripted([bash("echo fixed > shared; mktemp made-$MURMUR_ATTEMPT-XXXX"), "Done."])
    first, second, third = reported(project, 3)["attempts"]
    assert apply(first).returncode == 0

    refused = apply(second)
    assert (refused.returncode, made()) == (1, ["made-1"])
    assert "your folder already has the work of attempt 1" in refused.stderr
    assert project.mur(*re.search(r"mur (undo \w+)", refused.stderr)[1].split()).returncode == 0
    assert (apply(second).returncode, made(), shared.read_text()) == (0, ["made-2"], "fixed\n")

    assert "already has the work of attempt 2" in project.mur("undo", "--redo", first["session_id"]).stderr
    assert f"`mur undo {second['session_id'][-8:]}" in project.mur("undo").stderr
    assert (apply(second).stderr, made()) == ("", ["made-2"])  # it suggests no other attempt

    assert (apply(third, "--force").returncode, made()) == (0, ["made-2", "made-3"])
    assert apply(third).returncode == 0
    assert apply(reported(project, 1)["attempts"][0]).returncode == 0  # a later task builds on that work


def test_a_tie_is_not_called_the_smallest_change(project):
    project.scripted([bash("echo x > x"), "Done."])
    assert re.search(r"The best is attempt \d\.", attempts(project, 2).stdout)


def test_with_no_check_one_that_changed_nothing_is_not_the_best(project):
    project.scripted([bash("[ $MURMUR_ATTEMPT = 1 ] || seq 9 > x"), "Done."])
    said = attempts(project, 2).stdout
    assert "2 of 2 attempts finished. The best is attempt 2" in said
    assert "Nothing has tested the work" in said


def test_with_no_check_the_done_check_decides(project):
    done_check = {"command": "test -e x2", "limit": 0}
    project.scripted([bash("touch x$MURMUR_ATTEMPT"), "Done."], lifecycle={"done_check": done_check})
    result = reported(project, 2)
    assert [each["passed"] for each in result["attempts"]] == [False, True]
    assert [each["done_check"]["stopped_by"] for each in result["attempts"]] == ["limit", None]
    assert result["best"] == result["attempts"][1]["session_id"]


def test_a_failure_that_all_share_is_told_once(project):
    project.scripted([bash("true")])
    done = attempts(project, 2, "--check", "true", status=1)
    assert done.stderr.count("the script has no more replies") == 1
    assert (done.stdout.count("not_run"), "attempts 1, 2: " in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("--attempts", "0"), 2, "--attempts"),
        (("--attempts", "2", "--detach"), 2, "it does not go with --attempts"),
        (("--check", "true", "--resume"), 2, "it does not go with --check"),
        (("--attempts", "2", "--check", " "), 2, "every attempt would pass"),
        (("--attempts", "2", "--check-timeout", "5"), 2, "it goes with --check"),
        (("--attempts", "2"), 1, "there is no task to attempt"),
        (("--attempts", "2", "--task", "Go.", "--workdir", "absent"), 1, "the workdir absent not found"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(project, arguments, status, said):
    project.scripted()
    done = project.mur("run", *arguments)
    assert (done.returncode, done.stdout, project.sessions()) == (status, "", [])
    assert said in done.stderr


@pytest.mark.parametrize("engine", ["bubblewrap", "docker"])
def test_ctrl_c_stops_agents_and_checks_and_keeps_what_had_finished(project, engine):
    project.use_engine(engine)
    hang = "{ trap '' TERM INT; touch $HOME/hangs; sleep 600; }"
    project.scripted([bash(f"echo work > work; [ $MURMUR_ATTEMPT != 1 ] || {hang}"), "Done."])
    check = f"touch checked; [ $MURMUR_ATTEMPT != 2 ] || {hang}"
    process = project.start("run", "--task", "Go.", "--attempts", 3, "--check", check, "--json", start_new_session=True)
    assert "attempt 3  passed\n" in process.stderr
    eventually(lambda: len(list(project.folder.glob(".murmur/ses_*/.capsule-home/hangs"))) == 2)

    os.killpg(process.pid, signal.SIGINT)  # as a terminal does

    assert process.wait(30) == 130
    result = json.loads(process.stdout.read())
    endings = [(each["status"], each["check"]["status"], each["lines"]["files"]) for each in result["attempts"]]
    assert endings == [("canceled", "not_run", 1), ("canceled", "not_run", 1), ("ok", "pass", 1)]
    assert result["best"] == result["attempts"][2]["session_id"]
    assert not any(map(project.sandboxes_of, project.sessions()))


def test_changes_compares_two_attempts_and_its_patch_turns_one_into_the_other(project, sh):
    for name in ("both", "first", "second", "gone"):
        project.write(name, "start\n")
    edits = "if [ $MURMUR_ATTEMPT = 1 ]; then echo 1 | tee first new; else rm gone; seq 2 > second; fi"
    project.scripted([bash("echo same > both", edits), "Done."])
    one, two = (each["session_id"] for each in reported(project, 2)["attempts"])

    listed = project.mur("changes", one, two)

    assert (listed.stdout.splitlines(), listed.stderr) == (
        [
            f"From what {one[-8:]} left to what {two[-8:]} left: 4 changes, +3 -4 lines",
            *("  changed  first", "  removed  gone", "  removed  new", "  changed  second"),
        ],
        "",
    )
    assert "left the same files" in project.mur("changes", one, one).stdout
    project.mur("apply", one)
    project.write("../patch", project.mur("changes", "-p", one, two).stdout)
    assert sh("git apply ../patch; test ! -e new -a ! -e gone; cat both first second") == "same\nstart\n1\n2"


def test_changes_compares_sessions_that_began_from_different_files(project):
    project.write("a", "0\n")
    project.mur("exec", "--workdir", ".", "--", "sh", "-c", "echo 1 > a; echo 1 > b")
    project.write("mine", "mine\n")
    project.mur("exec", "--copy", "--", "sh", "-c", "echo 2 > a")
    listed = project.mur("changes", "@2", "@1")
    assert listed.stdout.splitlines()[1:] == ["  changed  a", "  added    mine"]
    assert "began from different files" in listed.stderr
    assert "-1\n+2\n" in project.mur("changes", "-p", "@2", "@1").stdout

    (project.home / "other").mkdir()
    project.mur("exec", "--workdir", project.home / "other", "--", "true")
    (elsewhere,) = project.home.glob("other/.murmur/ses_*")
    refused = project.mur("changes", "@1", elsewhere)
    assert (refused.returncode, "worked in different folders" in refused.stderr) == (1, True)
