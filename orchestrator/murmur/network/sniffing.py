"""Tells from a client's first bytes which protocol it speaks, and which server it names. No I/O."""

import re
from dataclasses import dataclass
from typing import Literal

MAX_HELLO_BYTES = 64 << 10  # a post-quantum ClientHello is about 2 KB
MAX_RECORDS = 64
MAX_LINE_BYTES = 16 << 10

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME, _ALPN = 22, 1, 0, 16
_RECORD_TYPES = range(20, 25)
_TEXT = re.compile(rb"[\t -~\x80-\xff]*")
# Looser than the standard, because some servers are.
_METHOD = rb"[\w!#$%&'*+.^`|~-]+"
_REQUEST_LINE = re.compile(_METHOD + rb"(\s.*)?\sHTTP/\d+\.\d", re.IGNORECASE)
_REQUEST_SO_FAR = re.compile(_METHOD + rb"\s")
_LONG_REQUEST = re.compile(rb"[A-Z]+\s|%s\s+(/|\w+://)|$" % _METHOD)


@dataclass(frozen=True)
class SniffedProtocol:
    """What a client's first bytes show: its protocol and, for TLS, the server name and the protocols it asks for."""

    protocol: Literal["https", "http", "tcp", "malformed"]
    server_name: str | None = None
    inner_protocols: tuple[bytes, ...] = ()


def looks_like_tls(data: bytes) -> bool:
    """Whether the bytes so far could begin a TLS record: its type, and then its major version."""
    return bool(data) and data[0] in _RECORD_TYPES and data[1:2] in (b"", b"\3")


def sniff_protocol(data: bytes) -> SniffedProtocol | None:
    """Identifies the protocol, or returns None until enough has arrived.

    What arrives later never changes the answer, so the pace of sending cannot.
    """
    if data and data[0] in _RECORD_TYPES:
        if len(data) < 2 or (data[0] == _HANDSHAKE and len(data) < 6):
            return None
        if data[1] == 3 or (data[0], data[5:6]) == (_HANDSHAKE, bytes([_CLIENT_HELLO])):
            return _read_tls(data)
        return SniffedProtocol("tcp")
    line, newline, _ = data[: MAX_LINE_BYTES + 1].lstrip().partition(b"\n")
    if newline and _REQUEST_LINE.match(line):
        return SniffedProtocol("tcp" if line.startswith(b"PRI * HTTP/2.0") else "http")
    if newline or not (_REQUEST_SO_FAR.match(line) or _TEXT.fullmatch(line.removesuffix(b"\r"))):
        return SniffedProtocol("tcp")
    if len(data) > MAX_LINE_BYTES:
        return SniffedProtocol("http" if _LONG_REQUEST.match(line) else "tcp")
    return None


def _read_tls(data: bytes) -> SniffedProtocol | None:
    """Reads the server name from a ClientHello.

    It may be cut into any number of records, which is a known way round a name check.
    """
    hello, offset = b"", 0
    for _ in range(MAX_RECORDS):
        header = data[offset : offset + 5]
        end = offset + 5 + int.from_bytes(header[3:])
        if header[:1] not in (b"", bytes([_HANDSHAKE])) or offset > MAX_HELLO_BYTES:
            break
        if len(header) < 5 or len(data) < end:
            return None
        hello, offset = hello + data[offset + 5 : end], end
        if len(hello) >= 4 and len(hello) >= 4 + int.from_bytes(hello[1:4]):
            try:
                return _read_hello(hello)
            except ValueError:
                break
    return SniffedProtocol("malformed")


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError("a field runs past its end")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return bytes(taken)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def vector(self, length_bytes: int) -> "_Cursor":
        return _Cursor(self.take(self.number(length_bytes)))


def _read_hello(hello: bytes) -> SniffedProtocol:
    message = _Cursor(hello)
    if message.number(1) != _CLIENT_HELLO:
        raise ValueError("not a ClientHello")
    body = message.vector(3)
    body.take(2 + 32)  # the version and the random
    for length_bytes in (1, 2, 1):  # the session id, the cipher suites, the compression methods
        body.vector(length_bytes)
    extensions = body.vector(2) if body.rest else body
    names, protocols = [], []
    while extensions.rest:
        kind, value = extensions.number(2), extensions.vector(2)
        entries = value.vector(2) if kind in (_SERVER_NAME, _ALPN) else _Cursor(b"")
        while entries.rest:
            if kind == _ALPN:
                protocols.append(bytes(entries.vector(1).rest))
            else:
                entries.take(1)
                names.append(bytes(entries.vector(2).rest).decode("ascii"))
    if len(names) > 1 or body.rest:
        raise ValueError("servers differ in which name they would take")
    return SniffedProtocol("https", names[0] if names else None, tuple(protocols))
