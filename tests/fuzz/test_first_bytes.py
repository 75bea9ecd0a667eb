"""A client's first bytes. OpenSSL writes the hellos, and as a server it is the judge of what they name."""

import ssl
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st

from murmur.network.sniffing import MAX_LINE_BYTES, SniffedProtocol, sniff_protocol
from tests.fuzz.strategies import VERSIONS, client_hello, damaged, names


def name_for_a_server(data):
    seen, context, received = [None], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _connection, name, _context: seen.append(name)
    received.write(data)
    with suppress(ssl.SSLError):  # it has no certificate
        context.wrap_bio(received, ssl.MemoryBIO(), server_side=True).do_handshake()
    return seen[-1]


def in_records(hello, size):
    parts = [hello[start : start + size] for start in range(5, len(hello), size)]
    return b"".join(hello[:3] + len(part).to_bytes(2) + part for part in parts)


HELLOS = [in_records(client_hello("a.test", version), size) for version in VERSIONS for size in (60, 1 << 14)]
damaged_hellos = damaged(st.sampled_from(HELLOS), [b"\0\0", b"b", b"\x16\3\1\0\0"])


@given(st.none() | names, st.sampled_from(VERSIONS), st.lists(names, max_size=3), st.integers(40, 2000), st.data())
def test_a_real_hello_gives_its_name_in_any_records_and_only_when_it_is_whole(name, version, protocols, size, data):
    hello = in_records(client_hello(name, version, protocols), size)
    assert name_for_a_server(hello) == name
    assert sniff_protocol(hello + data.draw(st.binary(max_size=9))) == SniffedProtocol(
        "https", name, tuple(map(str.encode, protocols))
    )
    assert sniff_protocol(hello[: data.draw(st.integers(0, len(hello) - 1))]) is None


@given(damaged_hellos)
def test_no_damage_shows_a_server_a_name_that_the_gate_did_not_see(hello):
    sniffed = sniff_protocol(hello)
    if sniffed and sniffed.protocol != "malformed" and (name := name_for_a_server(hello)):
        assert (sniffed.protocol, sniffed.server_name) == ("https", name)


LINES = [b"GET / HTTP/1.1\r\n", b"\r\nget /a HTTP/1.0\n", b"PRI * HTTP/2.0\r\n", b"SSH-2.0-x\r\n", b"\0\0\0\x08"]


@given(damaged_hellos | damaged(st.sampled_from(LINES), [b"\r", b" ", b"\x01", b"\n", b"a" * MAX_LINE_BYTES]))
@example(b"GET /\x01 HTTP/1.1\r\n")
@example(b"get /" + b"a" * MAX_LINE_BYTES + b" HTTP/1.1\r\n")
def test_what_arrives_later_never_changes_the_answer(data):
    ends = {*range(40), *range(0, len(data), 1 + len(data) // 40), *range(max(len(data) - 20, 0), len(data))}
    assert {sniff_protocol(data[:end]) for end in ends} <= {None, sniff_protocol(data)}
