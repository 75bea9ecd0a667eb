"""Traces that are cut, old, damaged or hostile."""

import codecs
import fcntl
import json
import os
import pty
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murmur.errors import MurError
from murmur.trace import reader
from murmur.trace.steps import steps
from murmur.trace.summary import summarize
from murmur_cli.trace import page
from tests.support.traces import Written, printed, refused, sha


def small(number=1):
    return Written(number).turn(0).call("echo é\u2028ü").shell().turn(1, "end_turn").end_task().end()


def test_a_trace_cut_at_any_byte_after_its_first_line_opens(tmp_path):
    data, path = small().data, tmp_path / "trace.jsonl"
    for size in range(data.index(b"\n"), len(data) - 1):
        path.write_bytes(data[:size])
        run = summarize(path)
        whole_events = data[: size + 1].count(b"\n")
        assert (run.status, sum(run.event_counts.values())) == ("interrupted", whole_events)
        assert len(list(steps(run.trace))) == min(whole_events - 1, 5)


def test_an_unfinished_trace_is_running_while_locked_and_has_totals_from_its_events(project):
    run = Written().turn(0).call().turn(0, origin="hook:judge").turn(1)
    path = run.save(project)
    with path.open("ab") as writer:
        writer.write(b'{"event_type":"she')
        writer.flush()
        fcntl.flock(writer, fcntl.LOCK_EX)
        assert reader.is_running(path)
        assert "status:     running\n" in printed(project, "show")
    assert not reader.is_running(path)
    shown = json.loads(printed(project, "show", "--json"))
    assert [shown[key] for key in ("status", "turns", "input_tokens", "duration_ms")] == ["interrupted", 2, 300, 500]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b'\n{"event_type":"new","turn":[]}\n{"event_type":[]}\n{}\n'),
        lambda data: data.replace(b"}\n", b',"new":{"turn":"x"},"reason":null}\n'),
        lambda data: data.replace(b'"duration_ms":10,', b'"duration_ms":10.0,'),
        lambda data: b"".join(
            json.dumps(json.loads(line), sort_keys=True).encode() + b"\n" for line in data.splitlines()
        ),
    ],
    ids=[
        "crlf",
        "bom",
        "utf-16",
        "blank lines",
        "no last newline",
        "unknown events",
        "unknown keys",
        "floats",
        "reordered",
    ],
)
def test_another_spelling_of_a_trace_changes_nothing(project, change):
    path = small().save(project)
    before = printed(project, "show") + printed(project, "steps", "-v")
    path.write_bytes(change(path.read_bytes()))
    assert printed(project, "show") + printed(project, "steps", "-v") == before


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"event_type":"shell",', "not valid JSON"),
        (b'{"event_type":"shell","command":"\xff"}', "not valid JSON"),
        (b"[1]", "is not a JSON object"),
        (b"[" * 200_000, "is nested too deeply"),
        (b'{"event_type":"shell","exit_code":"0"}', "exit_code must be a number"),
        (b'{"event_type":"shell","exit_code":true}', "exit_code must be a number"),
        (b'{"event_type":"shell","duration_ms":1e300}', "duration_ms is too large"),
        (b'{"event_type":"shell","command":[]}', "command must be text"),
        (b'{"event_type":"inference","message_shas":[1]}', "message_shas must be a list of texts"),
    ],
    ids=range(9),
)
def test_a_bad_line_in_the_middle_is_named(project, line, problem):
    lines = small().data.splitlines()
    project.write("bad.jsonl", b"\n".join([*lines[:2], line, *lines[2:]]))
    assert f"bad.jsonl:3: {problem}\n" in refused(project, "show", "bad.jsonl", code="E-TRC-001")


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "is empty"),
        (b'{"event_type":"shell"}\n', "has no session_start"),
        (b'{"event_type":"session_start"}\r{"event_type":"shell"}\r', ":1: its lines end in CR alone"),
    ],
)
def test_a_file_that_is_no_trace_is_refused(project, data, problem):
    project.write("bad.jsonl", data)
    assert problem in refused(project, "steps", "bad.jsonl", code="E-TRC-001")


def test_an_endless_line_is_refused_rather_than_read(project):
    path = Written().save(project)
    os.truncate(path, 10 << 30)
    assert "trace.jsonl:2: the line is over the limit of 16 MiB" in refused(project, "show", code="E-TRC-001")


def test_a_fifo_is_refused_rather_than_waited_for(project):
    os.mkfifo(project.folder / "trace.jsonl")
    assert "not a regular file" in refused(project, "show", "trace.jsonl", code="E-IO-003")
    assert not reader.is_running(project.folder / "trace.jsonl")


def test_a_trace_with_a_session_pair_for_each_task_takes_the_last(project):
    first, second = Written(model="old").turn(1).end("failed"), Written(model="new").turn(1).end(turns=2)
    project.write("old.jsonl", first.data + second.data)
    shown = json.loads(printed(project, "show", "old.jsonl", "--json"))
    assert (shown["model"], shown["status"], shown["turns"]) == ("new", "ok", 2)


@given(data=st.data())
def test_any_value_in_any_field_gives_a_page_or_a_plain_error(tmp_path_factory, data):
    run = Written().turn(0, system_sha="a").call().shell().denial().end_task().end()
    event = data.draw(st.sampled_from(run.events))
    values = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.text(), max_size=2)
    event[data.draw(st.sampled_from(list(event)))] = data.draw(values)
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_bytes(run.data)
    try:
        outcome = page.render([summarize(path)] * 2)
    except MurError as error:
        outcome = error.code
    assert outcome.startswith(("<!doctype html>", "E-TRC-001"))


@pytest.mark.parametrize(
    "command", ["list", "show", "steps -v", "diff @1 @1", "report", "show --json", "show --body system --turn 0"]
)
def test_text_from_a_session_cannot_control_the_terminal(project, command):
    evil = "EVIL\x1b[2J\r\x9b\x08\u202e"
    run = Written(capsule_name=evil, model=evil).task(evil).turn(0, evil, system_sha=sha(evil), tools_sha=evil)
    run.call(evil).add("shell", binary=evil).denial(evil, reason=evil).end(evil).save(project, bodies=[evil])
    ours, theirs = pty.openpty()
    done = project.mur("trace", *command.split(), env={"NO_COLOR": "1"}, capture_output=False, stdout=theirs)
    os.close(theirs)
    with open(ours, "rb") as terminal:
        text = terminal.read1().decode().replace("\r\n", "\n")
    assert done.returncode == 0
    assert "EVIL" in text
    assert not set(text) & set("\x1b\r\x9b\x08\u202e")


@pytest.mark.parametrize("command", ["show", "steps", "steps --json", "show --body system --turn 0"])
def test_a_reader_that_leaves_early_causes_no_complaint(project, command):
    run, body = Written(), "x" * 300_000
    for turn in range(3000):
        run.turn(turn, system_sha=sha(body)).call()
    run.end().save(project, bodies=[body])
    process = project.start("trace", *command.split())
    assert process.stdout.read(10)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_an_error(project):
    small().save(project)
    with open("/dev/full", "w") as full:
        done = project.mur("trace", "show", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, "error[E-IO-003]: cannot write the output: no space left on device\n")


@pytest.mark.parametrize("command", ["list", "show", "steps", "diff @1 @1", "report", "view -o page.html"])
def test_reading_loads_none_of_the_slow_libraries(project, command):
    small().save(project)
    project.launcher = [sys.executable, "-X", "importtime", "-m", "murmur_cli"]
    done = project.mur("trace", *command.split())
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "murmur.trace.reader" in loaded
    assert not loaded & {"yaml", "docker", "httpx", "asyncio"}


def test_following_waits_for_the_rest_of_a_line(tmp_path):
    first, second = small().data.splitlines(keepends=True)[:2]
    with (tmp_path / "trace.jsonl").open("wb", buffering=0) as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        writer.write(first + second[:20])
        arriving = reader.follow_events(tmp_path / "trace.jsonl")
        assert (next(arriving).event_type, next(arriving)) == ("session_start", None)
        writer.write(second[20:])
    assert [event.event_type for event in arriving] == ["task_start"]
