from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murmur.errors import MurError
from murmur.trace import events
from murmur.trace.encoding import Encoder
from murmur.trace.reader import Trace, read_events
from murmur.trace.steps import steps
from murmur.trace.summary import summarize
from tests.fuzz.strategies import damaged, json_values
from tests.support.traces import Written

KINDS = [kind for kind in vars(events).values() if hasattr(kind, "event_type")]
texts = st.text(max_size=8)
VALUES = {
    str: texts,
    int: st.integers(0, 2**63 - 1),
    float: st.floats(0, 1e15),
    bool: st.booleans(),
    tuple[str, ...]: st.lists(texts, max_size=2).map(tuple),
}
VALUES |= {kind | None: st.none() | values for kind, values in VALUES.items()}
FIXED = {"shared_messages": st.none()}  # it would make a line a delta, and tests/trace has the properties of those
any_event = st.one_of(
    st.builds(kind, **{each.name: FIXED.get(each.name, VALUES.get(each.type, json_values)) for each in fields(kind)})
    for kind in KINDS
)
SESSION = Written().turn(0).call().shell().denial().turn(1, "end_turn").end_task().end().data


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "trace.jsonl"


@given(st.lists(any_event, max_size=3), st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]), st.booleans())
def test_events_are_read_as_they_were_written_in_any_encoding_and_found_again_by_offset(path, written, encoding, crlf):
    text = b"".join(map(Encoder().encode, written)).decode()
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n" if crlf else "\n")).encode(encoding))
    trace = Trace.at(path)
    assert list(read_events(path)) == written
    assert list(trace.events_at(offset for offset, _ in reversed(list(trace.located())))) == written[::-1]
    assert list(trace.only(*KINDS[:9])) == [event for event in written if type(event) in KINDS[:9]]


@given(st.lists(any_event, min_size=1, max_size=3), st.data())
def test_a_trace_cut_anywhere_gives_the_events_that_were_whole(path, written, data):
    whole = b"".join(map(Encoder().encode, written))
    size = data.draw(st.integers(0, len(whole)))
    path.write_bytes(whole[:size])
    assert list(read_events(path)) == written[: whole[: size + 1].count(b"\n")]


@given(damaged(st.just(SESSION), [b"\n", b"-", b"1e999", b"9" * 5000, b"\\ud800", b"\xff\xfe", b"evt_2", b"null"]))
def test_a_damaged_trace_opens_or_is_refused_with_its_own_code(path, data):
    path.write_bytes(data)
    try:
        trace = summarize(path).trace
    except MurError as error:
        trace = error.code
    assert trace == "E-TRC-001" or len(list(steps(trace))) <= data.count(b"\n")
