"""Ways to cut and to damage bytes, and the values that several tests draw."""

import ssl
from contextlib import suppress
from itertools import pairwise

from hypothesis import strategies as st

names = st.lists(st.text("abz09", min_size=1, max_size=4), min_size=1, max_size=3).map(
    lambda at: ".".join([*at, "test"])
)
ports = st.integers(1, 65535)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e15, 1e15) | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=6), inner, max_size=3),
    max_leaves=8,
)


VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


def client_hello(name, version=VERSIONS[-1], protocols=()):
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname, context.maximum_version = False, version
    context.set_alpn_protocols(protocols)
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


@st.composite
def pieces(draw, data):
    """`data`, as it might arrive."""
    cuts = draw(st.just(range(len(data))) | st.sets(st.integers(0, len(data)), max_size=6))
    return [data[start:end] for start, end in pairwise(sorted({0, len(data), *cuts}))]


@st.composite
def damaged(draw, originals, words=(b"\0",)):
    """One of `originals` with a few short stretches replaced, by any bytes or by some of `words`."""
    data = bytearray(draw(originals))
    for _ in range(draw(st.integers(1, 3))):
        start, new = draw(st.integers(0, len(data))), draw(st.binary(max_size=2) | st.sampled_from(words))
        data[start : start + draw(st.sampled_from([len(new), 0, 1, 4]))] = new
    return bytes(data)
