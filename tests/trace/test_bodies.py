"""`mur trace show --body`."""

import os

import pytest

from tests.support.traces import Written, padded, printed, refused, sha


@pytest.fixture
def blob(project):
    run = Written().turn(0, system_sha=sha("be kind"), response_sha=padded("f"))
    run.turn(1).turn(2, message_shas=[padded(f"abcdef01{index}") for index in range(4)])
    return run.end().save(project, bodies=["be kind"]).with_name("blobs") / sha("be kind")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--body tools", "--turn is required with --body tools; this trace has turns 0, 1, 2\n"),
        ("--turn 1", "--turn has no meaning without --body"),
        ("--body system --turn 7", "turn 7 has no inference record in this trace"),
        ("--body system --turn 1", "turn 1 recorded no content hashes — the session ran under trace.capture: none"),
        ("--body message:7 --turn 2", "turn 2 recorded 4 messages; there is no message 7"),
        ("--body response --turn 0", f"{padded('f')}: recorded under capture: meta; no body was stored"),
        ("--body 12345678", "no hash in this trace matches 12345678"),
        ("--body abcdef01", "abcdef01 matches 4 hashes"),
        ("--body abcdef0", "'abcdef0' is not a body selector"),
    ],
)
def test_a_body_that_cannot_be_printed_is_explained(project, blob, arguments, message):
    assert message in refused(project, "show", *arguments.split(), code="E-TRC-001")


def test_the_start_of_a_hash_needs_no_turn(project, blob):
    assert printed(project, "show", "--body", blob.name[:8].upper()) == "be kind"


def test_a_turn_number_that_several_tasks_share_means_the_first_and_says_so(project):
    run = Written().turn(0, response_sha=sha("one")).end_task().task("tsk_2").turn(0, response_sha=sha("two"))
    run.end().save(project, bodies=["one", "two"])
    done = project.mur("trace", "show", "--body", "response", "--turn", "0")
    assert done.stdout == "one"
    assert "several tasks have a turn 0" in done.stderr


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda blob, moved: blob.write_text("be cruel"), "does not hash to its name"),
        (lambda blob, moved: blob.symlink_to(moved), "is not a regular file"),
        (lambda blob, moved: os.mkfifo(blob), "is not a regular file"),
        (lambda blob, moved: (blob.parent.rmdir(), blob.parent.symlink_to(moved.parent)), "is a link or a file"),
    ],
    ids=["changed", "link", "fifo", "linked folder"],
)
def test_a_body_that_was_tampered_with_is_neither_printed_nor_put_in_the_page(project, blob, tamper, message):
    tamper(blob, blob.rename(project.folder / blob.name))
    assert message in refused(project, "show", "--body", "system", "--turn", "0", code="E-TRC-001")
    assert message in project.mur("trace", "view", "-o", "page.html").stderr
    html = (project.folder / "page.html").read_text()
    assert "be kind" not in html
    assert "be cruel" not in html


def test_a_hash_that_is_a_path_leads_nowhere(project):
    project.write("secret", "hidden")
    Written().turn(0, system_sha="../../../secret").end().save(project, bodies=["any"])
    assert "no body was stored" in refused(project, "show", "--body", "system", "--turn", "0", code="E-TRC-001")
