import pytest

from murmur.network.sniffing import sniff_protocol
from tests.fuzz.strategies import client_hello

HELLO = client_hello("a.test")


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
    assert sniff_protocol(data).protocol == protocol
