import contextlib
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murmur.network.opening import Opening, read_opening


def client_hello(name):
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


HELLO = client_hello("a.test")


def test_a_hello_gives_its_name_only_when_it_is_whole():
    assert {read_opening(HELLO[:end]) for end in range(len(HELLO))} == {None}
    assert read_opening(HELLO) == Opening("https", "a.test")
    assert read_opening(client_hello(None)) == Opening("https")


@pytest.mark.parametrize(
    ("data", "protocol"),
    [
        (b"\x15\x03\x03\x00\x02\x01\x5a" + HELLO, "malformed"),
        (b"\x16\x03\x01\x00\x00" * 100, "malformed"),
        (b"\x16\x00" + HELLO[2:], "https"),
        (b"GET / HTTP/1.1\r\n", "http"),
        (b"\r\nget\t/\x01 http/1.1\n", "http"),
        (b"GET /" + b"a" * 20000, "http"),
        (b"PRI * HTTP/2.0\r\n", "tcp"),
        (b'{"log":"GET / HTTP/1.1"}\n', "tcp"),
        (b"PING uses HTTP/2\n", "tcp"),
        (b"SSH-2.0-OpenSSH\r\n", "tcp"),
        (b"\x00\x00\x00\x08\x04\xd2\x16\x2f", "tcp"),
    ],
    ids=lambda value: repr(value[:9]),
)
def test_the_protocol_is_told_from_the_first_bytes(data, protocol):
    assert read_opening(data).protocol == protocol


@given(st.integers(5, len(HELLO) - 1), st.integers(0, 255))
def test_a_damaged_hello_is_never_taken_for_another_protocol(index, byte):
    opening = read_opening(HELLO[:index] + bytes([byte]) + HELLO[index + 1 :])
    assert opening is None or opening.protocol in ("https", "malformed")
