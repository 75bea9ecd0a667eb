"""Naming sessions: one, two, or many."""

import json
import time

import pytest

from tests.support.traces import Written, printed, refused

OLD, MIDDLE, NEW = (f"ses_{start}{end:0>31}" for start, end in (("1", "a3e4b"), ("2", "b3e4b"), ("3", "cffff")))


@pytest.fixture
def three(project):
    for session_id, folder in ((NEW, "workdir"), (MIDDLE, ".murmur"), (OLD, "workdir")):
        Written(session_id=session_id).turn(0).denial().end().save(project, folder)
    return project


def shown(project, *arguments):
    return json.loads(printed(project, "show", "--json", *arguments))["session_id"]


@pytest.mark.parametrize(
    ("arguments", "session"),
    [
        ([], NEW),
        (["@2"], MIDDLE),
        (["A3E4B"], OLD),
        ([MIDDLE], MIDDLE),
        ([f"workdir/{OLD}/trace.jsonl"], OLD),
        ([f"workdir/{OLD}"], OLD),
        (["@2", "--workdir", "workdir"], OLD),
        (["--workdir", "."], MIDDLE),
    ],
)
def test_an_address_names_its_session(three, arguments, session):
    assert shown(three, *arguments) == session


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["show", "@4"], "@4 is out of range"),
        (["show", "@0"], "@0 is out of range"),
        (["show", "@x"], "'@x' is not an ordinal"),
        (["show", ""], "the session address is empty"),
        (["show", "3e4b"], f"ambiguous: '3e4b' matches 2 sessions\n  {OLD}\n  {MIDDLE}\n"),
        (["steps", "9999"], "no session found matching suffix '9999'"),
        (["steps", "ses_9999"], "session ses_9999 not found"),
        (["report", "--workdir", "absent"], "no sessions found in workdir absent"),
        (["diff", "@1"], "expects 0 or 2 arguments, got 1"),
        (["view", "@1", "@2", "@3"], "expects at most 2 arguments, got 3"),
        (["report", "@1", "--last", "1"], "--last cannot be combined with explicit session arguments"),
        (["report", "@1", "--since", "1h"], "--since cannot be combined with explicit session arguments"),
        (["report", "--since", "soon"], "--since 'soon' is not an age"),
    ],
)
def test_a_bad_address_is_explained(three, command, message):
    assert message in refused(three, *command, code="E-TRC-002")


def test_a_missing_file_is_not_found(project):
    for command in ("show", "report"):
        assert "absent.jsonl: not found" in refused(project, command, "absent.jsonl", code="E-IO-001")


def test_diff_reports_both_bad_addresses(three):
    errors = refused(three, "diff", "@8", "@9", code="E-TRC-002")
    assert "]: before: @8 is out of range" in errors
    assert "]: after: @9 is out of range" in errors


def test_sessions_that_a_capsule_could_have_planted_are_not_found(project):
    real = Written(1).end().save(project, "lent/.murmur")
    planted = Written(2).end().save(project, "lent")
    (real.parent.parent / "ses_linked").symlink_to(planted.parent)
    project.write("lent/.murmur/ses_other/note", "").with_name("trace.jsonl").symlink_to(planted)
    assert shown(project, "--workdir", "lent") == real.parent.name


def test_list_puts_the_newest_first_and_keeps_a_broken_trace_in_its_place(three):
    three.write(f".murmur/{MIDDLE}/trace.jsonl", "nonsense\n")
    rows = [line.split() for line in three.mur("trace", "list", env={"TZ": "UTC"}).stdout.splitlines()[2:]]
    assert rows[0] == ["@1", NEW, "2027-01-15", "08:00", "my-agent", "ok", "1", "110", "1.0s", "1"]
    assert [row[:2] for row in rows[1:]] == [["@2", MIDDLE], ["@3", OLD]]
    newest, broken = json.loads(printed(three, "list", "--json", "--last", "2"))
    assert (newest["address"], newest["status"], broken["status"]) == ("@1", "ok", "unreadable")
    assert "trace.jsonl:1: not valid JSON" in broken["error"]


def test_an_empty_list_is_no_error(project):
    assert (printed(project, "list"), printed(project, "list", "--json")) == ("", "[]\n")


@pytest.mark.parametrize(
    ("arguments", "turns"),
    [
        (["--last", "2"], (10, 100)),
        (["--since", "30m"], (10, 10)),
        (["--since", "1d"], (10, 1000)),
        (["@2", "@4"], (100, 2000)),
    ],
)
def test_report_picks_sessions_by_count_age_or_address(project, arguments, turns):
    for minutes in (10, 100, 1000, 2000):
        began = int((time.time() - 60 * minutes) * 1000)
        Written(session_id=f"ses_{began:012x}{0:020}").end(turns=minutes).save(project)
    spread = json.loads(printed(project, "report", "--json", *arguments))["metrics"]["turns"]
    assert (spread["min"], spread["max"]) == turns


def test_report_leaves_out_broken_and_unfinished_sessions(project):
    Written(1).turn(0).save(project)
    project.write("workdir/ses_2/trace.jsonl", "nonsense\n")
    assert "no complete session" in refused(project, "report", code="E-TRC-001")
    Written(3).end().save(project)
    done = project.mur("trace", "report")
    assert (done.stdout.splitlines()[0], done.stderr) == (
        "Sessions: 1  (./workdir/)",
        "note: skipped 2 incomplete session(s)\n",
    )
