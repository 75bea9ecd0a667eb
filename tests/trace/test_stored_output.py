"""The output of `mur exec`, under `capture: content`."""

import signal

import pytest

from murmur.session.program import MAX_STORED_BYTES
from tests.support.traces import printed, refused, section

STORING = ("exec", "--capture", "content")


def test_both_streams_are_stored_and_still_pass_through(project):
    done = project.mur(*STORING, "--", "sh", "-c", "echo out; echo err >&2; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, "out\n", "err\n")
    assert [printed(project, "show", "--body", stream) for stream in ("stdout", "stderr")] == ["out\n", "err\n"]
    assert section(printed(project, "show"), "Output")[0] == "stdout:     4 B  mur trace show --body stdout"
    assert printed(project, "show", "--body", project.sessions()[0].event("shell")["stderr_sha"][:8]) == "err\n"
    assert "--turn has no meaning" in refused(project, "show", "--body", "stdout", "--turn", 0, code="E-TRC-001")


@pytest.mark.parametrize("capture", ["none", "meta"])
def test_no_other_mode_stores_it(project, capture):
    assert project.mur("exec", "--capture", capture, "--", "echo", "out").stdout == "out\n"
    assert list((project.sessions()[0].folder / "blobs").iterdir()) == []
    assert "--capture content" in refused(project, "show", "--body", "stdout", code="E-TRC-001")


def test_no_key_reaches_the_record(project):
    declared, given = "a-declared-secret", "given-0123456789"
    project.scripted(sandbox={"secrets": {"DECLARED": {"value": "${DECLARED}", "agent": True}}})
    script = f"echo $DECLARED {given}; echo $MY_TOKEN >&2"
    done = project.mur("exec", "-e", f"MY_TOKEN={given}", "--", "sh", "-c", script, env={"DECLARED": declared})
    assert done.stdout == f"{declared} {given}\n"
    assert printed(project, "show", "--body", "stdout") == "[redacted] [redacted]\n"
    stored = "".join(path.read_text() for path in project.sessions()[0].folder.rglob("*") if path.is_file())
    assert (declared in stored, given in stored) == (False, False)


def test_a_long_output_keeps_its_two_ends(project):
    done = project.mur(
        *STORING, "--", "sh", "-c", r"printf 'first\377'; head -c 3000000 /dev/zero; echo last", text=False
    )
    assert len(done.stdout) == 3_000_011
    stored = printed(project, "show", "--body", "stdout")
    assert (stored[:6], stored[-5:]) == ("first\ufffd", "last\n")
    assert f"[murmur] {3_000_011 - MAX_STORED_BYTES:,} bytes were cut here." in stored
    assert len(stored) < MAX_STORED_BYTES + 100


def test_a_program_that_is_stopped_keeps_its_output_so_far(project):
    process = project.start(*STORING, "--", "sh", "-c", "echo begun; exec sleep 100")
    assert process.stdout.readline() == "begun\n"
    process.send_signal(signal.SIGTERM)
    process.wait()
    assert printed(project, "show", "--body", "stdout") == "begun\n"
