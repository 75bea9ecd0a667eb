"""`trace.message_lists: delta`: a trace that grows with its turns, and reads as a full one does."""

import json
import re
import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murmur.errors import MurError
from murmur.trace import deltas, events, writer
from murmur.trace.encoding import MAX_LINE_BYTES, Encoder
from murmur.trace.reader import Trace, read_events
from tests.a2a.capsules import delegate
from tests.rig.rigs import case, rig_test, scripted, sessions_of, write_rig
from tests.support.project import bash
from tests.support.providers import Anthropic
from tests.support.tempo import Tempo
from tests.support.traces import Written, printed, refused, section, sha

DELTA = {"message_lists": "delta"}


def turns_of(*requests, **fields):
    """A turn for each request. A message's id is its text, so a string stands for a request of one-letter messages."""
    return [
        events.Inference(
            event_id=f"evt_{number}", turn=number, message_ids=tuple(each), message_shas=tuple(map(sha, each)), **fields
        )
        for number, each in enumerate(requests)
    ]


def encoded(written, form="delta"):
    return list(map(Encoder(form).encode, written))


def stored(written):
    lines = map(json.loads, encoded(written))
    return [(line.get("base_event_id"), line["shared_messages"], "".join(line["new_message_ids"])) for line in lines]


def save(project, lines, folder="workdir"):
    return project.write(f"{folder}/ses_1/trace.jsonl", b"".join([Written().data, *lines]))


def test_a_turn_stores_only_its_new_messages_and_every_command_prints_what_it_would_for_a_full_trace(project):
    session = project.commands("echo one", "echo two", "false", trace=DELTA)
    turns = session.events("inference")
    assert [turn.get("base_event_id") for turn in turns] == [None, *(turn["event_id"] for turn in turns[:-1])]
    assert [(turn["shared_messages"], len(turn["new_message_shas"])) for turn in turns] == [
        (0, 1),
        (1, 2),
        (3, 2),
        (5, 2),
    ]
    assert not any({"message_ids", "message_shas"} & turn.keys() for turn in turns)

    def outputs():
        commands = ["show", "show --json", "steps -v", "steps --json", "steps --follow --json", "report", "list"]
        commands += ["diff @1 @1 --json --fail-on status", "show --body message:2 --turn 3"]
        commands += [f"show --body {turns[1]['new_message_shas'][0][:8]}", "view -o page.html"]
        with Tempo() as tempo:
            printed(project, "export", "--otel-endpoint", tempo.otlp_url)
        texts = [printed(project, *command.split()) for command in commands]
        spans = [replace(span, resource=None) for span in tempo.spans()]  # it names the process that sent them
        return texts, (project.folder / "page.html").read_text(), spans

    from_deltas = outputs()
    lines, ids, shas = session.events(), [], []
    for line in lines:
        if line["event_type"] == "inference":
            ids, shas = ids + line.pop("new_message_ids"), shas + line.pop("new_message_shas")
            del line["shared_messages"]
            line.pop("base_event_id", None)
            line |= {"message_ids": ids, "message_shas": shas}
    (session.folder / "trace.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert from_deltas == outputs()


def test_a_session_of_deltas_is_resumed_and_that_one_is_replayed(project):
    project.commands("echo one", trace=DELTA)
    with Anthropic([bash("echo two"), "done"]) as model:
        project.write("murmur.yaml", model.manifest(trace=DELTA))
        resumed = project.run("--resume")
    assert "echo one" in str(model.requests[0].body)
    assert [turn["shared_messages"] for turn in resumed.events("inference")] == [0, 5]

    done = project.mur("run", "--replay", "@1", "--strict")
    assert (done.returncode, done.stderr) == (0, "replay: 0 of 1 tool results differ from the recording\n")


def test_a_rig_checks_members_that_write_deltas(project):
    members = {"lead": scripted(delegate("worker"), "done", calls=["worker"]), "worker": scripted(bash("true"), "ok")}
    write_rig(project, members, case(calls="lead -> worker", tools={"worker": ["bash"]}), trace=DELTA)
    rig_test(project)
    (worker,) = sessions_of(project, "worker")
    assert [turn["shared_messages"] for turn in worker.events("inference")] == [0, 1]


def test_with_no_capture_deltas_hold_only_ids(project):
    session = project.commands("true", trace=DELTA | {"capture": "none"})
    assert [turn.get("new_message_shas") for turn in session.events("inference")] == [None, None]
    assert [turn["shared_messages"] for turn in session.events("inference")] == [0, 1]
    turns = json.loads(printed(project, "show", "--json"))["events"]["inference"]
    assert [(len(turn["message_ids"]), turn.get("message_shas")) for turn in turns] == [(1, None), (3, None)]


def test_a_turn_names_the_earlier_one_that_shares_most_with_it():
    assert stored(turns_of("a", "x", "abc", "xyz", "abcde", "abq", "abcde", "", "xyzw", "s")) == [
        (None, 0, "a"),
        (None, 0, "x"),  # another conversation
        ("evt_0", 1, "bc"),
        ("evt_1", 1, "yz"),
        ("evt_2", 3, "de"),
        ("evt_2", 2, "q"),  # a branch
        ("evt_4", 5, ""),  # a request that was sent again
        (None, 0, ""),
        ("evt_3", 3, "w"),
        (None, 0, "s"),  # as after a compaction
    ]


def test_each_message_is_stored_once_and_drawn_once_however_many_conversations_interleave(project):
    requests = [[f"{agent}.{index}" for index in range(length)] for length in range(1, 6) for agent in range(300)]
    lines = encoded(turns_of(*requests))
    assert {len(json.loads(line)["new_message_ids"]) for line in lines} == {1}

    save(project, lines)
    printed(project, "view", "-o", "page.html")
    assert len(re.findall(r'"Message \d+"', (project.folder / "page.html").read_text())) == len(requests)


def test_a_writer_whose_memory_is_full_starts_afresh_and_a_request_that_cannot_fit_is_listed_in_full(monkeypatch):
    monkeypatch.setattr(deltas, "MAX_MESSAGES", 6)
    assert stored(turns_of("abc", "xyz", "abcd", "abcde", "xy")) == [
        (None, 0, "abc"),
        (None, 0, "xyz"),
        (None, 0, "abcd"),
        ("evt_2", 4, "e"),
        (None, 0, "xy"),
    ]
    assert encoded(turns_of("abcdefg")) == encoded(turns_of("abcdefg"), "full")


lists = st.lists(st.sampled_from("ab"), max_size=6).map(tuple)


@given(st.lists(st.tuples(lists, st.none() | lists), max_size=12), st.data())
def test_any_requests_are_read_as_they_were_written_in_any_order_and_wherever_the_trace_is_cut(
    tmp_path_factory, requests, data
):
    written = [
        events.Inference(event_id=f"evt_{number}", message_ids=ids, message_shas=shas)
        for number, (ids, shas) in enumerate(requests)
    ]
    whole, path = b"".join(encoded(written)), tmp_path_factory.getbasetemp() / "deltas.jsonl"
    size = data.draw(st.just(len(whole)) | st.integers(0, len(whole)))
    path.write_bytes(whole[:size])
    written = written[: whole[: size + 1].count(b"\n")]

    trace = Trace.at(path)
    assert list(read_events(path)) == list(trace.only(events.Inference)) == written
    shuffled = data.draw(st.permutations(list(trace.located())))
    assert list(trace.events_at(offset for offset, _ in shuffled)) == [event for _, event in shuffled]


def test_no_turn_is_based_on_a_line_that_was_cut_or_could_not_be_written(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    long = [str(number) for number in range(300)]
    first, failed, after_failure, cut, after_cut = turns_of("a", "ab", "abc", long, [*long, "z"])
    with closing(writer.TraceWriter(tmp_path, "ses_1", message_lists="delta")) as trace:
        trace.write(first)
        with monkeypatch.context() as patch:
            patch.setattr(writer, "write_all", no_room)
            with pytest.raises(MurError):
                trace.write(failed)
        for event in (after_failure, replace(cut, calls=("a" * MAX_LINE_BYTES,)), after_cut):
            trace.write(event)
    read = list(read_events(tmp_path / "trace.jsonl"))
    assert (read[:2], read[3:]) == ([first, after_failure], [after_cut])


def test_a_trace_that_lacks_a_turns_line_opens_and_says_which_messages_are_lost(project):
    session = project.commands("echo one", "echo two", "echo three", trace=DELTA)
    whole = shutil.copytree(session.folder, project.folder / "whole")
    lines = (session.folder / "trace.jsonl").read_text().splitlines(keepends=True)
    gone = session.events("inference")[1]["event_id"]
    (session.folder / "trace.jsonl").write_text("".join(line for line in lines if f'"event_id":"{gone}"' not in line))

    counts = [line.split("  ", 4)[-1] for line in section(printed(project, "show"), "Wire")[:3]]
    assert counts == ["1 messages", *(f"{n} messages  ✗ 3 lost: the trace lacks an earlier line" for n in (5, 7))]
    steps = json.loads(printed(project, "steps", "--json"))["steps"]
    assert [step.get("lost_messages") for step in steps if step["event_type"] == "inference"] == [None, 3, 3]
    body = ("show", "--turn", 3, "--body")
    assert "echo two" in printed(project, *body, "message:3")
    assert "message 2 of turn 3 is lost" in refused(project, *body, "message:2", code="E-TRC-001")
    for other in (whole, "@1"):
        assert "turn 3:  cannot be compared" in printed(project, "diff", other, "@1")
    replayed = project.mur("run", "--replay", "@1")
    assert replayed.returncode == 1
    assert "lacks the line of a turn before turn 2" in replayed.stderr


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"shared_messages": 2}, "shared_messages is 2, but the event of base_event_id has fewer"),
        ({"shared_messages": -1}, "a request must have 0 to 100,000 messages"),
        ({"shared_messages": 10**15, "base_event_id": "evt_9"}, "a request must have 0 to 100,000 messages"),
        ({"new_message_shas": [1]}, "new_message_shas must be a list of texts"),
    ],
)
def test_a_delta_that_cannot_be_right_is_refused_with_its_line(project, fields, problem):
    first, second = encoded(turns_of("a", "ab"))
    save(project, [first, json.dumps(json.loads(second) | fields).encode() + b"\n"])
    assert f"trace.jsonl:3: {problem}" in refused(project, "show", code="E-TRC-001")


@pytest.mark.parametrize("replaced", [0, 1], ids=["appending", "branching at each turn"])
def test_a_reader_holds_a_message_once_and_not_once_for_each_turn(project, replaced):
    def peak(turns):
        run = Written()
        for number in range(turns):
            new = [f"{number}.{index}" for index in range(4 + replaced)]
            base = run.events[-1]["event_id"]
            run.turn(number, base_event_id=base, shared_messages=4 * number, new_message_ids=new, new_message_shas=new)
        run.end().save(project)
        assert f"{4 * turns + replaced} messages" in printed(project, "show")
        return project.peak_memory("trace", "view", "-o", "page.html")

    all_lists = 2 * 8 * 4 * sum(range(1200))  # in bytes, were each list only pointers
    assert peak(1200) - peak(1) < all_lists / 2
