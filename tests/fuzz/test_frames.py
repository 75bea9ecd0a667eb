import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from murmur_sandbox import protocol
from murmur_sandbox.protocol import FROM_RUNTIME, Frame, FrameDecoder, Kind, ProtocolError, message_frame, read_message
from tests.fuzz.strategies import damaged, json_values, pieces

frames = st.builds(Frame, st.sampled_from(Kind), st.integers(0, 2**32 - 1), st.binary(max_size=20))
counts, flags, texts = st.integers(0, 2**63 - 1), st.booleans(), st.text(st.characters(exclude_categories=["Cs"]))
messages = st.one_of(
    st.builds(protocol.Ready, texts, flags, counts),
    st.builds(protocol.Started, texts),
    st.builds(protocol.Exited, counts, counts, counts, flags, flags, flags, flags, flags),
    st.builds(protocol.Accepted, counts),
    st.builds(protocol.Dialed),
    st.builds(protocol.Lookup, texts),
)


def encoded(sent):
    return b"".join(frame.encode() for frame in sent)


def decoded(arriving):
    decoder = FrameDecoder()
    try:
        return [frame for piece in arriving for frame in decoder.feed(piece)]
    except ProtocolError as error:
        return str(error)


@given(st.lists(frames, max_size=5), st.data())
def test_frames_survive_being_cut_anywhere(sent, data):
    assert decoded(data.draw(pieces(encoded(sent)))) == sent


@given(damaged(st.lists(frames, max_size=4).map(encoded)), st.data())
def test_damaged_bytes_give_the_same_frames_or_the_same_refusal_however_they_are_cut(stream, data):
    whole = decoded([stream])
    assert decoded(data.draw(pieces(stream))) == whole
    assert isinstance(whole, str) or stream.startswith(encoded(whole))


@given(messages)
def test_a_message_is_read_as_it_was_sent(message):
    (frame,) = decoded([message_frame(1, message).encode()])
    read = read_message(frame, FROM_RUNTIME)
    assert (type(read), read) == (type(message), message)


@given(
    damaged(messages.map(lambda message: message_frame(1, message).payload), [b"-", b"1e9", b"null", b"NaN", b"[]"])
    | st.builds(
        lambda kind, values: json.dumps([kind.__name__, *values]).encode(),
        st.sampled_from(FROM_RUNTIME + protocol.FROM_HOST),
        st.lists(json_values, max_size=2),
    )
)
def test_any_payload_is_refused_or_is_a_message_whose_fields_have_their_types(payload):
    with suppress(ProtocolError):
        message = read_message(Frame(Kind.MESSAGE, 1, payload), FROM_RUNTIME)
        assert type(message) in FROM_RUNTIME
        declared = [each.__forward_arg__ for each in type(message).__annotations__.values()]
        assert [type(value).__name__ for value in message] == declared
